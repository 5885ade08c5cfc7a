"""Which recordings a folder and its subfolders hold. An id is a file's path below the folder, without its ending."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from plr.core.errors import InputError
from plr.core.files import stem_below, subfolders
from plr.inputs.kinds import ArrayRecording, TableRecording
from plr.inputs.recording import Recording
from plr.schemas.models import PoseFeatureSpec, SignalFeatureSpec, VideoFeatureSpec

log = logging.getLogger(__name__)

# These lie beside the arrays that plr made, and say how.
DESCRIPTIONS: dict[type[Any], str] = {
    VideoFeatureSpec: "extraction.json",
    SignalFeatureSpec: "sensing.json",
    PoseFeatureSpec: "pose-extraction.json",
}
# By these files, a subfolder is known for plr's own output: extracted features, or a model.
_OWN_OUTPUT = (*DESCRIPTIONS.values(), "refiner-*.onnx")
_SUBFOLDERS_NAMED = 8


def list_recordings(root: Path, kinds: Sequence[type[Recording]]) -> tuple[type[Recording], dict[str, Path]] | None:
    """The first of the `kinds` that the folder itself has, or else that its subfolders have -> it, and its files"""
    if any((root / name).is_file() for name in DESCRIPTIONS.values()) and (arrays := arrays_in(root)):
        return ArrayRecording, _by_id(root, ArrayRecording, arrays)
    kind, files = next(((kind, files) for kind in kinds if (files := kind.files(root))), (None, []))
    # Tables that are no features are the labels or notes of what lies in the subfolders.
    if kind is None or (kind is TableRecording and subfolders(root) and not _are_features(files)):
        # A stray array does not outweigh a tree of videos.
        for other in sorted(kinds, key=lambda each: not each.always_nested):
            if (below := _files_below(root, other)) and (other is not TableRecording or _are_features(below)):
                return other, _by_id(root, other, below)
    elif kind.always_nested:
        files += _files_below(root, kind)
    return (kind, _by_id(root, kind, files)) if kind else None


def arrays_in(root: Path) -> list[Path]:
    return ArrayRecording.files(root) + _files_below(root, ArrayRecording)


def count_by_subfolder(ids: Iterable[str]) -> str:
    """For a message: how many of them each of the topmost subfolders has."""
    counts = Counter(name.partition("/")[0] for name in ids)
    shown = ", ".join(f"{count} in {folder!r}" for folder, count in list(counts.items())[:_SUBFOLDERS_NAMED])
    others = len(counts) - _SUBFOLDERS_NAMED
    return f"{shown} and more in {others} other subfolders" if others > 0 else shown


def _files_below(root: Path, kind: type[Recording]) -> list[Path]:
    # plr writes no videos or poses, so those count even where it has written beside them.
    folders = subfolders(root, () if kind.always_nested else _OWN_OUTPUT)
    return [file for folder in folders for file in kind.files(folder)]


def _are_features(tables: list[Path]) -> bool:
    for table in tables:
        with suppress(InputError):
            TableRecording(table).table()
            return True
    return False


def _by_id(root: Path, kind: type[Recording], files: list[Path]) -> dict[str, Path]:
    ids = {file: stem_below(root, file, kind.video_of(file)) for file in files}
    counts, found = Counter(ids.values()), dict[str, Path]()
    for file, name in ids.items():
        # Twins in a subfolder keep their endings, and so are an error only for a label that could mean either.
        if counts[name] > 1 and "/" in name:
            name = stem_below(root, file, file.name)
        if found.setdefault(name, file) != file:
            raise InputError(f"{found[name]} and {file.name} are of the same video; keep one of them")
    if nested := [name for name in found if "/" in name]:
        where = count_by_subfolder(nested)
        log.info("Recordings in %s: %d at the top, %s.", root, len(found) - len(nested), where)
    return found
