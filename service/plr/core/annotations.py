"""The in-memory form of every annotation format. Times are in seconds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.errors import InputError, quoted

log = logging.getLogger(__name__)

# How a model saw a video in training.
TrainedOn = Literal["labelled", "unlabelled"]
TRAINED_ON: tuple[TrainedOn, ...] = ("labelled", "unlabelled")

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


Annotations = dict[str, Video]


def spans_of(segments: Sequence[Segment]) -> FloatArray:
    return np.array([(segment.start, segment.end) for segment in segments], np.float64).reshape(-1, 2)


def only_labelled(annotations: Annotations) -> Annotations:
    return {name: video for name, video in annotations.items() if video.segments is not None}


def without_ambiguous(annotations: Annotations, *, quiet: bool = False) -> Annotations:
    """True labels without THUMOS14's "Ambiguous", which is no class."""
    kept, dropped = dict(annotations), 0
    for name, video in annotations.items():
        if video.segments:
            segments = [segment for segment in video.segments if segment.label != _AMBIGUOUS]
            kept[name] = replace(video, segments=segments)
            dropped += len(video.segments) - len(segments)
    if dropped and not quiet:
        log.warning(
            "Left out %d segments labelled %r, as in THUMOS14; rename it if it is a class.", dropped, _AMBIGUOUS
        )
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
    return {
        name: video
        for name, video in annotations.items()
        if video.subset and video.subset.casefold() == subset.casefold()
    }
