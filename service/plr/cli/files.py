"""The files that commands are given: annotations in and out, and which videos they choose."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from plr.core.annotations import Annotations, Video, in_subset
from plr.core.errors import InputError, NotFoundError
from plr.core.names import VideoIds
from plr.formats.files import format_of, output_format, read_annotations, read_ids, write_annotations
from plr.formats.label_studio import FPS
from plr.formats.options import FormatOptions
from plr.inputs.folder import FeatureFolder
from plr.inputs.signals.table import signal_tables

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Output:
    path: Path
    format: str
    choices: FormatOptions

    @classmethod
    def checked(cls, path: Path, to: str | None, choices: FormatOptions, **inputs: Path | None) -> "Output":
        """`inputs` may not be overwritten. The format `same` is that of the first."""
        if to == "same":
            if (source := next(iter(inputs.values()), None)) is None:
                raise InputError("--to same needs a file of candidates to take the format of; name a format")
            to, choices.as_given = format_of(source), True
        elif to in ("label-studio", "label-studio-min") and not choices.counts_frames:
            source = next(iter(inputs.values()), None)
            if source is None or format_of(source) != to:
                choices.frame_rate(FPS)
        format = output_format(path, choices, to)
        for role, source in inputs.items():
            if source and _overwrites(path, source):
                raise InputError(f"{path} would overwrite the {role} in {source}; give another place")
        path.parent.mkdir(parents=True, exist_ok=True)
        return cls(path, format, choices)

    def write(self, videos: Annotations) -> None:
        write_annotations(self.path, videos, self.choices, self.format)
        labelled = [video.segments for video in videos.values() if video.segments is not None]
        log.info("Wrote %d segments of %d videos to %s", sum(map(len, labelled)), len(labelled), self.path)


def _overwrites(path: Path, source: Path) -> bool:
    """A recording in a folder of them counts, and an earlier output there does not."""
    if not (path.exists() and source.exists()):
        return False
    if path.is_file() and source.is_dir():
        return path.parent.samefile(source) and bool(signal_tables(path))
    return path.samefile(source if path.is_dir() == source.is_dir() else source.parent)


def read_facts(annotations: Path | None, subset: str | None, choices: FormatOptions) -> Annotations:
    if annotations is None:
        if subset is not None:
            raise InputError("--subset needs --annotations; give the file that says which subset each video is in")
        return {}
    facts = read_annotations(annotations, choices, need_labels=False)
    return facts if subset is None else in_subset(facts, subset)


def described(names: Iterable[str], annotations: Annotations) -> Annotations:
    """What `annotations` say about each video, under its spelling in `names`."""
    ids = VideoIds(annotations)
    return {name: Video(None) if (match := ids.find(name)) is None else annotations[match] for name in names}


def chosen(
    folder: FeatureFolder, videos: Path | None, among: Annotations | None, place: str, skip_missing: bool
) -> list[str]:
    """The videos that `videos` lists, else all in `among`, else all. `place` names `among`."""
    names = read_ids(videos) if videos else folder.names
    if among is not None:
        names = VideoIds(among).resolve(names, "--videos", place) if videos else list(among)
    if not (names := folder.present(names, skip_missing)):
        raise NotFoundError(f"{folder} has no feature file for any of the chosen videos; check --features")
    return names


def usable(folder: FeatureFolder, names: list[str], skip: bool) -> dict[str, Path]:
    faults: dict[str, str] = {}
    if not (paths := folder.paths(names, faults if skip else None)):
        raise InputError(next(iter(faults.values())))
    for cause in faults.values():
        log.warning("Left out: %s.", cause)
    return paths
