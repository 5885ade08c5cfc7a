"""Annotation files and id lists on disk: which format a path has, and reading and writing it."""

import logging
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from plr.core.annotations import Annotations, Video
from plr.core.errors import InputError, errors_about, quoted
from plr.core.files import WRITTEN_BY_PLR, stem_below, subfolders
from plr.core.names import look_alikes, without_ending
from plr.core.tables import HEAD_CHARACTERS, find_export, read_text
from plr.formats import activitynet, boris, elan, label_studio, table, text, via
from plr.formats.options import FormatOptions
from plr.inputs.signals.table import SignalTable, signal_tables

log = logging.getLogger(__name__)


_LABEL_STUDIO = {
    f"label-studio{name}{layout}": partial(label_studio.dumps, kind=kind, minimal=layout == "-min")
    for name, kind in label_studio.KINDS.items()
    for layout in ("", "-min")
}
# These formats hold all videos in one file.
_READERS: dict[str, Callable[[str, FormatOptions], Annotations]] = {
    **dict.fromkeys(("activitynet", "activitynet-database"), activitynet.loads),
    **dict.fromkeys(("csv", "tsv", "epic-kitchens"), table.loads),
    **dict.fromkeys((*_LABEL_STUDIO, "label-studio-csv"), label_studio.loads),
    "boris": boris.loads,
    "via": via.loads,
}
_WRITERS: dict[str, Callable[[Annotations, FormatOptions], str]] = {
    "activitynet": partial(activitynet.dumps, layout="results"),
    "activitynet-database": partial(activitynet.dumps, layout="database"),
    "csv": partial(table.dumps, delimiter=","),
    "tsv": partial(table.dumps, delimiter="\t"),
    **_LABEL_STUDIO,
}
# These have a file for each video, or for each class.
_FOLDERS = {"elan": ".eaf", "frames": ".txt", "thumos": ".txt"}
READ, WRITTEN = (*_READERS, *_FOLDERS, "signal"), (*_WRITERS, "elan", "frames")
_BY_ENDING = {".json": "activitynet", ".csv": "csv", ".tsv": "tsv", ".eaf": "elan", ".txt": "frames"}
_NOT_LABELS = re.compile(r"(detclasslist|mapping|readme|licen[cs]e)\.txt|\..*", re.IGNORECASE)


def label_files(path: Path, format: str | None = None) -> list[Path]:
    """The files that reading a file or a folder of labels opens. Subfolders count where it has none of its own."""
    if not path.is_dir():
        return [path]
    return _label_files_in([path], format) or _label_files_in(subfolders(path, [WRITTEN_BY_PLR]), format)


def _label_files_in(folders: list[Path], format: str | None) -> list[Path]:
    files = [file for folder in folders for file in sorted(folder.iterdir()) if not _NOT_LABELS.fullmatch(file.name)]
    by_ending = {end: [file for file in files if file.suffix.lower() == end] for end in (".eaf", ".txt")}
    if format in _FOLDERS:
        return by_ending[_FOLDERS[format]]
    if format is None and by_ending[".eaf"]:
        return by_ending[".eaf"]
    signals = [file for folder in folders for file in signal_tables(folder)]
    return signals if signals or format else by_ending[".txt"]


def format_of(path: Path) -> str:
    """By the name's ending, and then by what the file begins with."""
    with errors_about(path):
        if path.is_dir():
            if not (members := label_files(path)):
                raise InputError("the folder has no .eaf or .txt files, nor signals; give the annotation file itself")
            if members[0] in signal_tables(members[0].parent):
                return "signal"
            path = max(members, key=lambda member: member.stat().st_size)
        if (ending := path.suffix.lower()) not in _BY_ENDING:
            raise InputError(f"the format goes by the name's ending; use one of {quoted(_BY_ENDING)}")
        if ending == ".eaf":
            return "elan"
        # A signal may be too long to read whole.
        signal = bool(signal_tables(path))
        content = read_text(path, HEAD_CHARACTERS if signal else -1).lstrip()
        if ending == ".json":
            if content.startswith("["):
                return "label-studio" if re.search(r'"data"\s*:\s*{', content) else "label-studio-min"
            if all(f'"{key}"' in content for key in ("fid_list", "metadata", "attribute")):
                return "via"
            return "activitynet-database" if re.search(r'"annotations"\s*:', content) else "activitynet"
        for format, tool in (("via", via), ("boris", boris), ("label-studio-csv", label_studio)):
            if find_export(content, tool.is_header):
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
    path: Path, options: FormatOptions | None = None, *, format: str | None = None, need_labels: bool = True
) -> Annotations:
    """Without `need_labels`, a file that only describes its videos will do."""
    format, options = format or format_of(path), options or FormatOptions()
    if format not in READ:
        raise InputError(f"there is no format {format!r} to read; give --from one of {quoted(READ, 20)}")
    if format in _READERS:
        with errors_about(path):
            annotations = _READERS[format](read_text(path), options)
    elif format == "thumos":
        annotations = text.read_thumos(label_files(path, format))
    else:
        annotations = _read_videos(path, format, options)
    if not format.startswith(("activitynet", "frames", "thumos")):
        options.used.add("field")
    if not need_labels:
        return annotations
    if annotations and all(video.segments is None for video in annotations.values()):
        if format == "signal":
            raise InputError(f"{path}: no signal has labels on its rows; name their column label, or give --field")
        lacking = 'an "annotations" list' if format.startswith("activitynet") else "a labelled interval"
        raise InputError(f"{path}: no video has {lacking}; see docs/formats.md for the layouts")
    segments = [segment for video in annotations.values() for segment in video.segments or ()]
    for spellings in look_alikes({segment.label for segment in segments if segment.label}):
        log.warning("%s: %s are read as different classes; if they are one, spell it one way.", path, quoted(spellings))
    if not any(segment.label for segment in segments):
        texts = {key for s in segments for key, value in s.extra.items() if isinstance(value, str) and key != "id"}
        if texts and format not in _FOLDERS:
            log.warning('%s has no labels. If one of %s holds them, rename it "label".', path, quoted(sorted(texts)))
    return annotations


def _read_videos(source: Path, format: str, options: FormatOptions) -> Annotations:
    found: list[tuple[Path, str, Video]] = []
    for path in label_files(source, format):
        stem = stem_below(source, path)
        with errors_about(path):
            if format == "elan":
                ((name, video),) = elan.read(path, options.field, stem).items()
            elif format == "signal":
                with path.open("rb") as file:
                    name, video = stem, SignalTable(file, path).labels(options.field, options.sample_rate)
            else:
                name, video = unquote(stem), text.load_frames(read_text(path), options.frame_rate(text.FPS))
        found.append((path, name, video))
    annotations: Annotations = {}
    names_recur = len({name for _, name, _ in found}) < len(found)
    for path, name, video in found:
        name = (video.path or name) if names_recur else name
        if annotations.setdefault(name, video) is not video:
            raise InputError(f"{path}: another file is also of the video {name!r}; keep one of them in the folder")
    return annotations


def output_format(path: Path, options: FormatOptions, to: str | None = None) -> str:
    """Refuses what could not be written, so that a command can fail before its work."""
    if to is None and (to := _BY_ENDING.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the format goes by the name's ending; use one of {quoted(_BY_ENDING)}, or give --to")
    if to not in WRITTEN:
        raise InputError(f"plr does not write the format {to!r}; give --to one of {quoted(WRITTEN, 20)}")
    if path.is_dir() and to not in _FOLDERS:
        raise InputError(f"{path} is a folder; give a file name")
    if to == "frames":
        options.frame_rate(text.FPS)
    # An export that goes back as it came may be one of audio.
    elif to in ("label-studio", "label-studio-min") and (options.fps_field or not options.as_given):
        options.frame_rate(label_studio.FPS)
    if to.startswith(("elan", "label-studio")):
        options.used.add("media")
    return to


def dumps(annotations: Annotations, format: str, options: FormatOptions) -> dict[str, bytes]:
    """-> the files by name: one, or for some formats one for each labelled video"""
    if format in _WRITERS:
        name = f"labels.{format if format in ('csv', 'tsv') else 'json'}"
        return {name: _WRITERS[format](annotations, options).encode(errors="backslashreplace")}
    write, files, taken = elan.dumps if format == "elan" else text.dump_frames, {}, set()
    for name, video in annotations.items():
        document = video.origin if format == "elan" and isinstance(video.origin, elan.Document) else None
        if video.segments is not None or (document and options.as_given):
            # An id is the user's text, and must not lead out of the folder.
            stem = re.sub(r'[%/\\:*?"<>|\x00-\x1f]|^\.', lambda m: f"%{ord(m[0]):02X}", without_ending(name) or name)
            stem = document.stem if document else stem
            with errors_about(f"video {name!r}"):
                if stem.casefold() in taken or _NOT_LABELS.fullmatch(stem + _FOLDERS[format]):
                    raise InputError("its file would have another's name; rename the video")
                taken.add(stem.casefold())
                files[stem + _FOLDERS[format]] = write(name, video, options)
    return files


def files_to_write(path: Path, annotations: Annotations, options: FormatOptions, format: str) -> dict[Path, bytes]:
    """A format with a file for each video goes into a folder, unless `path` has its ending."""
    files = dumps(annotations, format, options)
    if format in _FOLDERS and path.suffix.lower() != _FOLDERS[format]:
        return {path / name: content for name, content in files.items()}
    if len(files) != 1:
        raise InputError(f"{path} can hold one video, not {len(files)}; give a folder, with --to {format}")
    return {path: files.popitem()[1]}


def read_ids(path: Path) -> list[str]:
    """One video id a line."""
    with errors_about(path):
        ids = [line.strip() for line in read_text(path).splitlines() if line.strip()]
        if not ids:
            raise InputError("it is empty; list one video id a line")
    return list(dict.fromkeys(ids))
