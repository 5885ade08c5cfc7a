"""Annotation files and id lists on disk: which format a path has, and reading and writing it."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from plr.core.annotations import Annotations, Video
from plr.core.errors import InputError, NotFoundError, errors_about, quoted
from plr.core.files import write_file
from plr.core.names import look_alikes, without_ending
from plr.core.tables import NOT_UTF8, records_under
from plr.formats import activitynet, boris, elan, frames, label_studio, table, thumos, via
from plr.formats.options import FormatOptions
from plr.formats.regions import Kind
from plr.inputs.signals.table import SignalTable, layout_of

log = logging.getLogger(__name__)

_KINDS: dict[str, Kind] = {"": "timelinelabels", "-audio": "labels", "-series": "timeserieslabels"}
_LABEL_STUDIO = {
    f"label-studio{name}{short}": partial(label_studio.dumps, kind=kind, minimal=bool(short))
    for name, kind in _KINDS.items()
    for short in ("", "-min")
}
_READERS: dict[str, Callable[[str, FormatOptions], Annotations]] = {
    **dict.fromkeys(("activitynet", "activitynet-database"), lambda content, _: activitynet.loads(content)),
    **dict.fromkeys(("csv", "tsv", "epic-kitchens"), lambda content, choices: table.loads(content, choices.field)),
    **dict.fromkeys((*_LABEL_STUDIO, "label-studio-csv"), label_studio.loads),
    "boris": lambda content, choices: boris.loads(content, choices.field),
    "via": lambda content, choices: via.loads(content, choices.field),
}
_WRITERS: dict[str, Callable[[Annotations, FormatOptions], str]] = {
    "activitynet": lambda annotations, choices: activitynet.dumps(annotations, choices.as_given),
    "activitynet-database": lambda annotations, choices: activitynet.dumps_database(annotations, choices.as_given),
    "csv": lambda annotations, choices: table.dumps(annotations, ",", choices.as_given),
    "tsv": lambda annotations, choices: table.dumps(annotations, "\t", choices.as_given),
    **_LABEL_STUDIO,
}
# These have a file for each video, or for each class.
_FOLDERS = {"elan": ".eaf", "frames": ".txt", "thumos": ".txt"}
SIGNAL_ENDINGS = (".csv", ".tsv", ".txt")
READ, WRITTEN = (*_READERS, *_FOLDERS, "signal"), (*_WRITERS, "elan", "frames")
_BY_ENDING = {".json": "activitynet", ".csv": "csv", ".tsv": "tsv", ".eaf": "elan", ".txt": "frames"}
_HEAD = 100_000
_NOT_LABELS = re.compile(r"(detclasslist|mapping|readme|licen[cs]e)\.txt|\..*", re.IGNORECASE)


def read_text(path: Path, most: int = -1) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(most)
    except FileNotFoundError:
        raise NotFoundError("there is no such file; check the path") from None
    except UnicodeDecodeError:
        raise InputError(NOT_UTF8) from None


def _members(path: Path, ending: str) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [p for p in sorted(path.iterdir()) if p.suffix.lower() == ending and not _NOT_LABELS.fullmatch(p.name)]


def signal_tables(path: Path) -> list[Path]:
    """The sensors' tables in a folder, or the file itself if it is one.

    A damaged table among them is listed too, to be refused with the reason. Labels and notes beside them are not.
    """
    if not path.is_dir():
        return [path] if path.suffix.lower() in SIGNAL_ENDINGS and path.is_file() and _is_signal(path) else []
    listed = sorted(member for ending in SIGNAL_ENDINGS for member in _members(path, ending) if member.is_file())
    if not (signals := set(filter(_is_signal, listed))):
        return []
    return [member for member in listed if member in signals or not _holds_labels(member)]


def _is_signal(path: Path) -> bool:
    with suppress(InputError), path.open("rb") as file:
        return bool((layout := layout_of(file)) and (layout.channels(None) or not layout.sample))
    return False


def _holds_labels(path: Path) -> bool:
    with suppress(InputError):
        return path.suffix.lower() == ".txt" or bool(table.loads(read_text(path)))
    return False


def format_of(path: Path) -> str:
    """By the name's ending, and then by what the file begins with."""
    with errors_about(path):
        if path.is_dir():
            if not _members(path, ".eaf") and signal_tables(path):
                return "signal"
            if not (members := _members(path, ".eaf") or _members(path, ".txt")):
                raise InputError("the folder has no .eaf or .txt files, nor signals; give the annotation file itself")
            path = max(members, key=lambda member: member.stat().st_size)
        if (ending := path.suffix.lower()) not in _BY_ENDING:
            raise InputError(f"the format goes by the name's ending; use one of {quoted(_BY_ENDING)}")
        if ending == ".eaf":
            return "elan"
        # A signal may be too long to read whole.
        signal = bool(signal_tables(path))
        content = read_text(path, _HEAD if signal else -1).lstrip()
        if ending == ".json":
            if content.startswith("["):
                return "label-studio" if re.search(r'"data"\s*:\s*{', content) else "label-studio-min"
            if all(f'"{key}"' in content for key in ("fid_list", "metadata", "attribute")):
                return "via"
            return "activitynet-database" if re.search(r'"annotations"\s*:', content) else "activitynet"
        for format, tool in (("via", via), ("boris", boris), ("label-studio-csv", label_studio)):
            if records_under(content[:_HEAD], tool.is_header):
                return format
        if signal:
            return "signal"
        if ending != ".txt":
            return _BY_ENDING[ending]
        lines = content.rstrip().split("\n")
        if len(set(lines)) == len(lines) > 1 and all(re.match(r"\d+\s+[^\s\d]", line) for line in lines):
            raise InputError("this is a list of classes, which has no times; give the folder of label files")
        if re.fullmatch(r"\S+\s+[\d.]+\s+[\d.]+\s*", lines[0]):
            return "thumos"
        # A line that holds an interval is no frame's class. As a table it is read, or refused with the reason.
        return "csv" if re.search(r"[,;\t].*[,;\t]|\d\s+[\d.]+(\s|$)", lines[0]) else "frames"


def read_annotations(
    path: Path, choices: FormatOptions | None = None, *, format: str | None = None, need_labels: bool = True
) -> Annotations:
    """Without `need_labels`, a file that only describes its videos will do."""
    format, choices = format or format_of(path), choices or FormatOptions()
    if format not in READ:
        raise InputError(f"there is no format {format!r} to read; give --from one of {quoted(READ, 20)}")
    if format == "signal":
        annotations = _read_files(signal_tables(path) if path.is_dir() else [path], format, choices)
        if need_labels and all(video.segments is None for video in annotations.values()):
            raise InputError(f"{path}: no signal has labels on its rows; name their column label, or give --field")
    elif format in _FOLDERS:
        annotations = _read_files(_members(path, _FOLDERS[format]), format, choices)
    else:
        with errors_about(path):
            annotations = _READERS[format](read_text(path), choices)
    if not need_labels:
        return annotations
    if annotations and all(video.segments is None for video in annotations.values()):
        raise InputError(f'{path}: no video has an "annotations" list; see docs/formats.md for the layouts')
    segments = [segment for video in annotations.values() for segment in video.segments or ()]
    for spellings in look_alikes({segment.label for segment in segments if segment.label}):
        log.warning("%s: %s are read as different classes; if they are one, spell it one way.", path, quoted(spellings))
    if not any(segment.label for segment in segments):
        texts = {key for s in segments for key, value in s.extra.items() if isinstance(value, str) and key != "id"}
        if texts and format not in _FOLDERS:
            log.warning('%s has no labels. If one of %s holds them, rename it "label".', path, quoted(sorted(texts)))
    return annotations


def _read_files(paths: list[Path], format: str, choices: FormatOptions) -> Annotations:
    annotations: Annotations = {}
    texts = {}
    for path in paths:
        with errors_about(path):
            if format == "thumos":
                texts[path.stem] = read_text(path)
                continue
            if format == "elan":
                name, video = elan.read(path, choices.field)
            elif format == "signal":
                with path.open("rb") as file:
                    name, video = path.stem, SignalTable.of(file, path).labels(choices.field, choices.sample_rate)
            else:
                name, video = unquote(path.stem), frames.loads(read_text(path), choices.frame_rate(frames.FPS))
            if name in annotations:
                raise InputError(f"another file is also of the video {name!r}; keep one of them in the folder")
            annotations[name] = video
    return thumos.loads(texts) if format == "thumos" else annotations


def output_format(path: Path, choices: FormatOptions, to: str | None = None) -> str:
    """Refuses what could not be written, so that a command can fail before its work."""
    if to is None and (to := _BY_ENDING.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the format goes by the name's ending; use one of {quoted(_BY_ENDING)}, or give --to")
    if to not in WRITTEN:
        raise InputError(f"plr does not write the format {to!r}; give --to one of {quoted(WRITTEN, 20)}")
    if path.is_dir() and to not in _FOLDERS:
        raise InputError(f"{path} is a folder; give a file name")
    if to == "frames":
        choices.frame_rate(frames.FPS)
    return to


def dumps(annotations: Annotations, format: str, choices: FormatOptions) -> dict[str, bytes]:
    """-> the files by name: one, or for some formats one for each labelled video"""
    if format in _WRITERS:
        name = f"labels.{format if format in ('csv', 'tsv') else 'json'}"
        return {name: _WRITERS[format](annotations, choices).encode(errors="backslashreplace")}
    files: dict[str, bytes] = {}
    taken = set()
    for name, video in annotations.items():
        if video.segments is not None:
            # An id is the user's text, and must not lead out of the folder.
            stem = re.sub(r'[%/\\:*?"<>|\x00-\x1f]|^\.', _escaped, without_ending(name) or name)
            if format == "elan" and isinstance(video.origin, elan.Document):
                stem = video.origin.stem
            with errors_about(f"video {name!r}"):
                if stem.casefold() in taken or _NOT_LABELS.fullmatch(stem + _FOLDERS[format]):
                    raise InputError("its file would have another's name; rename the video")
                taken.add(stem.casefold())
                files[stem + _FOLDERS[format]] = _dumps_one(name, video, format, choices)
    return files


def _escaped(match: re.Match[str]) -> str:
    return "%2E" if match[0] == "." else quote(match[0], safe="")


def _dumps_one(name: str, video: Video, format: str, choices: FormatOptions) -> bytes:
    if format == "elan":
        return elan.dumps(name, video, choices)
    return frames.dumps(name, video, choices.frame_rate(frames.FPS)).encode(errors="backslashreplace")


def write_annotations(
    path: Path, annotations: Annotations, choices: FormatOptions | None = None, to: str | None = None
) -> None:
    """A format with a file for each video goes into a folder, unless `path` has its ending."""
    format = output_format(path, choices := choices or FormatOptions(), to)
    files = dumps(annotations, format, choices)
    if format in _FOLDERS and path.suffix.lower() != _FOLDERS[format]:
        for name, content in files.items():
            write_file(path / name, content)
    elif len(files) == 1:
        write_file(path, *files.values())
    else:
        raise InputError(f"{path} can hold one video, not {len(files)}; give a folder, with --to {format}")


def read_ids(path: Path) -> list[str]:
    """One video id a line."""
    with errors_about(path):
        ids = [line.strip() for line in read_text(path).splitlines() if line.strip()]
        if not ids:
            raise InputError("it is empty; list one video id a line")
    return list(dict.fromkeys(ids))
