"""Annotation files and id lists on disk. The file's ending chooses the format."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from plr.core.annotations import Annotations
from plr.core.errors import InputError, NotFoundError, about, some
from plr.core.files import write_file
from plr.formats import activitynet, table

log = logging.getLogger(__name__)

_FORMATS: dict[str, tuple[Callable[[str], Annotations], Callable[[Annotations], str]]] = {
    ".json": (activitynet.loads, activitynet.dumps),
    ".csv": (table.loads, table.dumps),
    ".tsv": (table.loads, partial(table.dumps, delimiter="\t")),
}


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: the format goes by the name's ending; use .json (ActivityNet), .csv or .tsv")


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise NotFoundError("there is no such file; check the path") from None
    except UnicodeDecodeError:
        raise InputError('this is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")') from None


def read_annotations(path: Path, *, need_labels: bool = True) -> Annotations:
    """Without `need_labels`, a file that only describes its videos will do."""
    check_format(path)
    loads, _ = _FORMATS[path.suffix.lower()]
    with about(path):
        annotations = loads(_read_text(path))
        if not need_labels:
            return annotations
        if annotations and all(video.segments is None for video in annotations.values()):
            raise InputError('no video has an "annotations" list; see docs/formats.md for the layouts')
    segments = [segment for video in annotations.values() for segment in video.segments or ()]
    if not any(segment.label for segment in segments):
        texts = {key for s in segments for key, value in s.extra.items() if isinstance(value, str) and key != "id"}
        if texts:
            log.warning('%s has no labels. If one of %s holds them, rename it "label".', path, some(sorted(texts)))
    return annotations


def write_annotations(path: Path, annotations: Annotations) -> None:
    check_format(path)
    _, dumps = _FORMATS[path.suffix.lower()]
    write_file(path, dumps(annotations).encode(errors="backslashreplace"))


def read_ids(path: Path) -> list[str]:
    """One video id a line."""
    with about(path):
        ids = [line.strip() for line in _read_text(path).splitlines() if line.strip()]
        if not ids:
            raise InputError("it is empty; list one video id a line")
    return list(dict.fromkeys(ids))
