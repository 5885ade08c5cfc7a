"""Where a command's features come from. Whatever the source, it hands out .npy files, which can be mapped."""

import logging
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import numpy as np

from plr.core.arrays import check_layout
from plr.core.errors import InputError, NotFoundError, errors_about, quoted
from plr.core.faults import try_each
from plr.core.grid import TimeGrid
from plr.core.names import VideoIds
from plr.inputs.arrays import ARCHIVES, TABLES, names_in, read_archived, read_feature_table
from plr.inputs.npy import open_npy
from plr.schemas.base import M, parse
from plr.schemas.models import SignalFeatureSpec, VideoFeatureSpec

log = logging.getLogger(__name__)

ARRAYS = (".npy", *ARCHIVES)
# `plr extract` leaves these beside its arrays.
DESCRIPTION, FRAME_ENCODER, SENSING = "extraction.json", "extraction.onnx", "sensing.json"


def files_in(folder: Path, endings: Iterable[str]) -> dict[str, Path]:
    """The files that begin with "._" are macOS metadata."""
    return by_id(p for p in sorted(folder.iterdir()) if p.suffix.lower() in endings and not p.name.startswith("._"))


def by_id(paths: Iterable[Path]) -> dict[str, Path]:
    """Ids are looked up in this listing and never joined to a path."""
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem, path) != path:
            raise InputError(f"{found[path.stem]} and {path.name} are of the same video; keep one of them")
    return found


def read_description(schema: type[M], path: Path) -> M | None:
    with errors_about(path):
        return parse(schema, path.read_bytes()) if path.is_file() else None


class FeatureFolder:
    """A folder with an array file for each video, or one archive of them all."""

    def __init__(self, folder: Path, *, transposed: bool = False) -> None:
        self._folder, self._transposed = folder, transposed
        self._files = self._listing()
        self.ids = VideoIds(self._files)
        # How many arrays had to be made from videos or signals.
        self.extracted = 0

    def _listing(self) -> dict[str, Path]:
        folder = self._folder
        if folder.suffix.lower() in ARCHIVES and folder.is_file():
            with errors_about(folder):
                return dict.fromkeys(names_in(folder), folder)
        if not folder.is_dir():
            raise NotFoundError(f"{folder} is not a folder; give the one that holds a <video id>.npy for each video")
        # A table beside arrays is more likely their labels.
        if not (files := files_in(folder, ARRAYS) or files_in(folder, TABLES)):
            raise NotFoundError(f"{folder} holds no .npy files, other arrays or videos; save each as <video id>.npy")
        return files

    def __str__(self) -> str:
        return str(self._folder)

    @property
    def names(self) -> list[str]:
        return list(self._files)

    @cached_property
    def video_spec(self) -> VideoFeatureSpec | None:
        """How `plr extract` made the arrays, if it did."""
        return read_description(VideoFeatureSpec, self._folder / DESCRIPTION)

    @cached_property
    def signal_spec(self) -> SignalFeatureSpec | None:
        """The same for the features of signals."""
        return read_description(SignalFeatureSpec, self._folder / SENSING)

    @property
    def frame_encoder(self) -> Path:
        return self._folder / FRAME_ENCODER

    def grid(self, default: TimeGrid) -> TimeGrid:
        return made.grid if (made := self.video_spec or self.signal_spec) else default

    def stems(self, videos: Iterable[str]) -> dict[str, str]:
        """Each video's id as this folder spells it."""
        found = {name: self.ids.find(name) for name in videos}
        if missing := [name for name, stem in found.items() if stem is None]:
            raise NotFoundError(f"{self._lacks(missing)}; add <video id>.npy, or leave the video out")
        return {name: stem for name, stem in found.items() if stem is not None}

    def paths(self, videos: Iterable[str], faults: dict[str, str] | None = None) -> dict[str, Path]:
        """A video whose file cannot be used is noted in `faults`. Without that it is an error, once all are tried."""
        stems = self.stems(videos)
        return try_each(stems, lambda name: self._usable(stems[name]), faults)

    def present(self, videos: Iterable[str], skip_missing: bool) -> list[str]:
        """The videos that have a file. The others are refused, or with `skip_missing` named in a warning."""
        found = {name: self.ids.find(name) for name in videos}
        if missing := [name for name, stem in found.items() if stem is None]:
            if not skip_missing:
                raise NotFoundError(f"{self._lacks(missing)}; add <video id>.npy, or give --skip-missing")
            log.warning("Left out %d of %d videos: %s.", len(missing), len(found), self._lacks(missing))
        return [name for name, stem in found.items() if stem is not None]

    def _usable(self, stem: str) -> Path:
        source = self._files[stem]
        if (ending := source.suffix.lower()) == ".npy" and not self._transposed:
            return source
        if not (copy := self._copy_of(stem)).exists():
            if ending == ".npy":
                array = open_npy(source)
            else:
                with errors_about(f"{source}: {stem}" if source == self._folder else source), source.open("rb") as file:
                    inner = stem if source == self._folder else None
                    array = read_feature_table(file)[0] if ending in TABLES else read_archived(source, inner)
                    check_layout(array.shape, array.dtype)
            np.save(copy, np.ascontiguousarray(array.T) if self._transposed else array)
        return copy

    def _copy_of(self, stem: str) -> Path:
        return Path(self._scratch.name) / f"{quote(stem, safe=' ')}.npy"

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="plr-copies-")

    def _lacks(self, videos: list[str]) -> str:
        return f"{self._folder} has no feature file for {quoted(videos)}"
