"""The in-memory form of every annotation format. Times are in seconds."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.errors import InputError, quoted
from plr.core.names import VideoIds

log = logging.getLogger(__name__)

# How a model saw a video in training.
TrainedOn = Literal["labelled", "unlabelled"]
# The field that marks a segment which `refine` could not judge, and says why.
UNREFINED = "unrefined"

# THUMOS14's mark for a stretch that its annotators could not decide on.
_AMBIGUOUS = "Ambiguous"


@dataclass(frozen=True, slots=True)
class Segment:
    start: float
    end: float
    label: str | None = None
    score: float | None = None
    # A file's other fields, written back as they came.
    extra: Mapping[str, Any] = field(default_factory=dict)
    # Its place in the file that it was read from, which only that format's writer understands.
    origin: object = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Video:
    """`segments` is None for a video that nobody labelled, and empty for one in which nothing happens."""

    segments: Sequence[Segment] | None
    subset: str | None = None
    duration: float | None = None
    fps: float | None = None
    # Set where the model that wrote the segments had trained on this video.
    trained_on: TrainedOn | None = None
    # Where an annotation tool finds the video.
    link: str | None = None
    origin: object = field(default=None, compare=False, repr=False)
    # Its file with the folders that a tool gave, where its id may be only the file's name.
    path: str | None = field(default=None, compare=False)
    # Each person's own segments, where the file says whose they are. "" stands for nobody in particular.
    by_person: Mapping[str, Sequence[Segment]] | None = field(default=None, compare=False, repr=False)


Annotations = dict[str, Video]
# Each person's videos, by their name.
People = dict[str, Annotations]


def spans_of(segments: Sequence[Segment]) -> FloatArray:
    return np.array([(segment.start, segment.end) for segment in segments], np.float64).reshape(-1, 2)


def moved_to(segment: Segment, start: float, end: float) -> Segment:
    """It says where it began, unless it does so already."""
    began = {"original_start": segment.start, "original_end": segment.end}
    return replace(segment, start=start, end=end, extra={**segment.extra, **began, **segment.extra})


def only_labelled(annotations: Annotations) -> Annotations:
    return {name: video for name, video in annotations.items() if video.segments is not None}


def named_for(annotations: Annotations, others: VideoIds) -> Annotations:
    """A video goes by its path where its file's name alone would find other videos among the `others`."""
    named = {}
    for name, video in annotations.items():
        path = video.path or name
        needs_path = path not in annotations and others.matches(path) != others.matches(name)
        named[path if needs_path else name] = video
    return named


def without_ambiguous(annotations: Annotations, *, quiet: bool = False) -> Annotations:
    """True labels without THUMOS14's "Ambiguous", which is no class."""
    kept, count = dict(annotations), 0
    for name, video in annotations.items():
        if video.segments:
            segments = [segment for segment in video.segments if segment.label != _AMBIGUOUS]
            kept[name] = replace(video, segments=segments)
            count += len(video.segments) - len(segments)
    if count and not quiet:
        log.warning("Left out %d segments labelled %r, as in THUMOS14; rename it if it is a class.", count, _AMBIGUOUS)
    return kept


def leave_out_points(annotations: Annotations) -> Annotations:
    """Tools also mark instants, which have no edges to learn or to move. A video with no more is unlabelled."""

    def intervals(segments: Sequence[Segment]) -> list[Segment]:
        return [segment for segment in segments if segment.start != segment.end]

    kept, points = dict(annotations), Counter[str]()
    for name, video in annotations.items():
        if video.segments:
            kept[name] = replace(video, segments=intervals(video.segments) or None)
            points.update(s.label or "no label" for s in video.segments if s.start == s.end)
        if video.by_person:
            each = {person: intervals(own) for person, own in video.by_person.items() if intervals(own) or not own}
            kept[name] = replace(kept[name], by_person=each)
    if points:
        log.warning("Left out %d marks that are instants, not intervals: %s.", points.total(), quoted(points))
    if emptied := [name for name, video in annotations.items() if video.segments and not kept[name].segments]:
        log.warning("Taken as unlabelled, as they have only instants: %s.", quoted(emptied))
    return kept


def subsets_of(annotations: Annotations) -> list[str]:
    return sorted({video.subset.casefold() for video in annotations.values() if video.subset})


def in_subset(annotations: Annotations, subset: str) -> Annotations:
    """The videos of one subset, in any letter case. A file that names no subsets is taken whole."""
    names = subsets_of(annotations)
    if not names:
        log.warning("The file names no subsets, so all of its videos are taken as %r.", subset)
        return annotations
    if subset.casefold() not in names:
        raise InputError(f"there is no subset {subset!r}; give --subset one of {quoted(names)}")
    if loose := [name for name, video in annotations.items() if video.segments and not video.subset]:
        log.warning("Left out, as they are in no subset: %s.", quoted(loose))
    return {name: video for name, video in annotations.items() if (video.subset or "").casefold() == subset.casefold()}
