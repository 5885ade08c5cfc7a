"""Annotation files and id lists on disk. The file's ending chooses the format."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from plr.core.annotations import Annotations
from plr.core.errors import InputError, NotFoundError, about
from plr.core.files import replacing
from plr.formats import activitynet, table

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


def read_annotations(path: Path) -> Annotations:
    check_format(path)
    loads, _ = _FORMATS[path.suffix.lower()]
    with about(path):
        return loads(_read_text(path))


def write_annotations(path: Path, annotations: Annotations) -> None:
    check_format(path)
    _, dumps = _FORMATS[path.suffix.lower()]
    with replacing(path) as scratch:
        scratch.write_text(dumps(annotations), encoding="utf-8", newline="")


def read_ids(path: Path) -> list[str]:
    """One video id a line."""
    with about(path):
        ids = [line.strip() for line in _read_text(path).splitlines() if line.strip()]
        if not ids:
            raise InputError("it is empty; list one video id a line")
    return list(dict.fromkeys(ids))
