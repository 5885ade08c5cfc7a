"""A class for each frame, one a line, in a file for each video, as MS-TCN's ground truth has them."""

import logging
from itertools import groupby

import numpy as np

from plr.core.annotations import Segment, Video
from plr.core.errors import InputError
from plr.core.names import BACKGROUND, clean
from plr.formats.regions import frames_of

log = logging.getLogger(__name__)

FPS = "the number of lines a second"
_MOST_FRAMES = 20_000_000


def loads(content: str, fps: float) -> Video:
    labels = [clean(line) for line in content.rstrip().split("\n")]
    if "" in labels:
        raise InputError(f"line {labels.index('') + 1} is empty; write {BACKGROUND} for a frame without a class")
    segments, first = [], 0
    for label, run in groupby(labels):
        stop = first + len(list(run))
        if label.casefold() != BACKGROUND:
            segments.append(Segment(first / fps, stop / fps, label))
        first = stop
    return Video(segments, duration=first / fps, fps=fps)


def dumps(name: str, video: Video, fps: float) -> str:
    """Where segments overlap, the best score wins."""
    segments = sorted(video.segments or (), key=lambda segment: 1 if segment.score is None else segment.score)
    if any(not segment.label or segment.label.casefold() == BACKGROUND for segment in segments):
        raise InputError(f"a segment has no class, or the class {BACKGROUND}, which this format cannot show; name it")
    ranges = [frames_of(segment.start, segment.end, fps) for segment in segments]
    if (count := max(round((video.duration or 0) * fps), 1, *(last for _, last in ranges))) > _MOST_FRAMES:
        raise InputError(
            f"it would have {count:,} frames, and the limit is {_MOST_FRAMES:,}; check the times and --fps"
        )
    labels = np.full(count, BACKGROUND, object)
    for segment, (first, last) in zip(segments, ranges, strict=True):
        labels[first - 1 : last] = segment.label
    content = "\n".join(labels) + "\n"
    if sorted(frames_of(s.start, s.end, fps) for s in loads(content, fps).segments or ()) != sorted(ranges):
        log.warning(
            "Video %r: a frame has one class, so segments that overlap, or touch within a class, changed.", name
        )
    return content
