"""Features that plr has made, as files: `plr extract`'s folder, the cache of videos' features, or a temporary one."""

import hashlib
import logging
import os
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from plr.core.errors import InputError, SetupError, errors_about
from plr.core.files import write_file
from plr.inputs.arrays import to_npy
from plr.inputs.kinds import ArrayRecording
from plr.inputs.recording import ModelInput, Recording
from plr.inputs.signals.features import Trace
from plr.schemas.base import as_json, parse
from plr.schemas.models import SignalFeatureSpec, VideoFeatureSpec
from plr.settings import Settings

log = logging.getLogger(__name__)

# These lie beside the arrays, and say how they were made.
DESCRIPTIONS: dict[type[Any], str] = {VideoFeatureSpec: "extraction.json", SignalFeatureSpec: "sensing.json"}
FRAME_ENCODER = "extraction.onnx"


def made_by_in(folder: Path) -> VideoFeatureSpec | SignalFeatureSpec | None:
    for schema, name in DESCRIPTIONS.items():
        if (path := folder / name).is_file():
            with errors_about(path):
                return parse(schema, path.read_bytes())
    return None


class ExtractedFolder:
    """Beside a costly array lies a fingerprint of the file that it was made from, so that it is made only once."""

    def __init__(self, sources: Path, out: Path | None) -> None:
        self._sources, self._out, self._described = sources, out, False
        self._columns: dict[tuple[str, ...], str] = {}
        self.new = 0

    def array(self, stem: str, recording: Recording, wanted: ModelInput) -> Recording:
        """A recording that is already an .npy file of features stays where it is."""
        if not (self._out or recording.needs_converting or recording.is_raw(wanted)):
            return recording
        folder, stamp = self._folder(recording, wanted), recording.costly and _fingerprint(recording)
        name = quote(stem, safe=" ") if "/" in stem or "\\" in stem else stem
        array, mark = folder / f"{name}.npy", folder / f".{name}.source"
        if stamp and array.is_file() and mark.is_file() and mark.read_bytes() == stamp:
            return ArrayRecording(array, made_by=wanted.made_by).on_grid(wanted.video_spec().grid)
        values, grid, columns = recording.features(wanted)
        if columns and self._columns.setdefault(columns, stem) and len(self._columns) > 1:
            other = next(iter(self._columns.values()))
            del self._columns[columns]
            raise InputError(f"its columns are not those of {other!r} in the same order, and the model names none")
        if isinstance(spec := wanted.made_by, SignalFeatureSpec):
            warn_of_dropouts(recording.source, Trace.of(values, grid, spec).dropouts.tolist())
        mark.unlink(missing_ok=True)
        write_file(array, to_npy(values))
        if stamp:
            write_file(mark, stamp)
        self.new += 1
        return ArrayRecording(array, made_by=wanted.made_by).on_grid(grid)

    def _folder(self, recording: Recording, wanted: ModelInput) -> Path:
        if not (self._out or recording.costly):
            return Path(self._scratch.name)
        if not recording.is_raw(wanted):
            raise InputError("it is neither a video nor a signal; for an array of samples, give --sample-rate")
        spec = wanted.video_spec() if recording.costly else wanted.signal_spec()
        key = hashlib.sha256(bytes(self._sources.resolve()) + as_json(spec)).hexdigest()[:16]
        folder = self._out or Settings.load().cache_dir.expanduser() / key
        if not self._described:
            if (present := made_by_in(folder)) != spec and ArrayRecording.files(folder):
                raise SetupError(f"{folder} holds features from {present or 'elsewhere'}; give --out another folder")
            if wanted.frame_encoder and (present != spec or not (folder / FRAME_ENCODER).is_file()):
                write_file(folder / FRAME_ENCODER, wanted.frame_encoder)
            write_file(folder / DESCRIPTIONS[type(spec)], as_json(spec))
            self._described = True
        return folder

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="plr-features-")


def _fingerprint(recording: Recording) -> bytes:
    """Of its size and its two ends, which hold a video's index."""
    with recording.opened() as file:
        head, size = file.read(2**20), file.seek(0, os.SEEK_END)
        file.seek(max(size - 2**20, 0))
        return hashlib.sha256(b"%d %b%b" % (size, head, file.read())).hexdigest().encode()


def warn_of_dropouts(file: object, gaps: list[list[float]]) -> None:
    if gaps:
        total_s = sum(end - start for start, end in gaps)
        log.warning("%s has dropouts: %d, of %.1f s in all, the first at %.1f s.", file, len(gaps), total_s, gaps[0][0])
