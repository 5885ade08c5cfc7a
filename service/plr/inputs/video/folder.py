"""A folder of videos, whose features are extracted once, when they are first asked for."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import IO

from plr.core.errors import InputError, NotFoundError, errors_about, quoted
from plr.core.files import write_file
from plr.core.names import VIDEO_ENDINGS
from plr.core.progress import Progress
from plr.inputs.folder import ARRAYS, DESCRIPTION, FRAME_ENCODER, FeatureFolder, files_in, read_description
from plr.inputs.npy import to_npy
from plr.inputs.video.extractor import Extractor
from plr.inputs.video.frames import duration
from plr.schemas.base import as_json
from plr.schemas.models import VideoFeatureSpec
from plr.settings import Compute

log = logging.getLogger(__name__)

VIDEOS = tuple(f".{ending}" for ending in VIDEO_ENDINGS)


def holds_videos(folder: Path) -> bool:
    """And no arrays, which would be used in their place."""
    return folder.is_dir() and not files_in(folder, ARRAYS) and bool(files_in(folder, VIDEOS))


def video_files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir() or not (files := files_in(folder, VIDEOS)):
        raise NotFoundError(f"{folder} is no folder of videos; give one that holds .mp4 files or the like")
    return files


def _fingerprint(file: IO[bytes]) -> bytes:
    """Of its size and its two ends, which hold a video's index."""
    head, size = file.read(2**20), file.seek(0, os.SEEK_END)
    file.seek(max(size - 2**20, 0))
    return hashlib.sha256(b"%d %b%b" % (size, head, file.read())).hexdigest().encode()


def cache_for(videos: Path, cache: Path, video_spec: VideoFeatureSpec) -> Path:
    return cache.expanduser() / hashlib.sha256(bytes(videos.resolve()) + as_json(video_spec)).hexdigest()[:16]


class VideoFiles(FeatureFolder):
    """Hands out the videos themselves, for a server to extract."""

    def _listing(self) -> dict[str, Path]:
        files = video_files(self._folder)
        if nested := sorted({path.parent.name for path in self._folder.glob("*/*") if path.suffix.lower() in VIDEOS}):
            log.warning("The videos in the subfolders %s are not used.", quoted(nested))
        return files

    def _usable(self, stem: str) -> Path:
        return self._files[stem]

    def _lacks(self, videos: list[str]) -> str:
        return super()._lacks(videos).replace("feature file", "video file")


class VideoFolder(VideoFiles):
    """Beside each array in `out` lies a fingerprint of the video that it was made from."""

    def __init__(
        self, videos: Path, out: Path, compute: Compute, bar: Callable[[], AbstractContextManager[Progress]]
    ) -> None:
        super().__init__(videos)
        self._out, self._compute, self._bar = out, compute, bar
        self._done = self._total = 0

    def prepare(self, video_spec: VideoFeatureSpec, graph: bytes) -> None:
        """Comes before any use. A folder that holds other features is refused."""
        out, self.video_spec, self._graph = self._out, video_spec, graph
        if (
            (present := read_description(VideoFeatureSpec, out / DESCRIPTION)) != video_spec
            and out.is_dir()
            and files_in(out, ARRAYS)
        ):
            raise InputError(f"{out} holds features from {present or 'elsewhere'}; give --out another folder")
        if present != video_spec or not self.frame_encoder.is_file():
            write_file(self.frame_encoder, graph)
            write_file(out / DESCRIPTION, as_json(video_spec))

    @property
    def frame_encoder(self) -> Path:
        return self._out / FRAME_ENCODER

    @cached_property
    def _extractor(self) -> Extractor:
        assert self.video_spec is not None
        return Extractor(self.video_spec, self._graph, self._compute)

    def paths(self, videos: Iterable[str], faults: dict[str, str] | None = None) -> dict[str, Path]:
        self._done, self._total = 0, len(names := list(videos))
        with self._bar() as self._progress:
            return super().paths(names, faults)

    def _usable(self, stem: str) -> Path:
        video, array = self._files[stem], self._out / f"{stem}.npy"
        self._done += 1
        with errors_about(video):
            try:
                file = video.open("rb")
            except OSError as error:
                raise InputError(f"{error.strerror}; check the file") from None
            with file:
                stamp, mark = _fingerprint(file), self._out / f".{stem}.source"
                if array.is_file() and mark.is_file() and mark.read_bytes() == stamp:
                    return array
                seconds, rate = duration(file), self._extractor.video_spec.rate

                def show(rows: int) -> None:
                    self._progress("extracting", self._done - 1, self._total, f"{rows / rate:.0f} of {seconds:.0f} s")

                features = self._extractor.extract(file, show)
        mark.unlink(missing_ok=True)
        write_file(array, to_npy(features))
        write_file(mark, stamp)
        self.extracted += 1
        return array
