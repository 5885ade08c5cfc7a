"""The two layouts of .txt files.

`frames` is a file for each video with a class on each line, as MS-TCN's ground truth has them. `thumos` is a
`<Class>_<subset>.txt` for each class, with a video, a start and an end on each line.
"""

import logging
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import numpy as np

from plr.core.annotations import UNREFINED, Annotations, Segment, Video
from plr.core.errors import InputError, errors_about
from plr.core.names import BACKGROUND, clean
from plr.core.tables import read_text
from plr.core.values import frames_of, seconds, text
from plr.formats.options import FormatOptions

log = logging.getLogger(__name__)

FPS = "the number of lines a second"
_MOST_FRAMES = 20_000_000


def load_frames(content: str, fps: float) -> Video:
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


def dump_frames(name: str, video: Video, options: FormatOptions) -> bytes:
    """Where segments overlap, the best score wins."""
    fps = options.frame_rate(FPS)
    segments = [s for s in video.segments or () if UNREFINED not in s.extra or (s.label and s.start < s.end)]
    if lost := len(video.segments or ()) - len(segments):
        log.warning("Video %r: left out %d segments, as frames cannot show one with no class or length.", name, lost)
    segments.sort(key=lambda segment: 1 if segment.score is None else segment.score)
    if any(not segment.label or segment.label.casefold() == BACKGROUND for segment in segments):
        raise InputError(f"a segment has no class, or the class {BACKGROUND}, which this format cannot show; name it")
    ranges = [frames_of(segment.start, segment.end, fps) for segment in segments]
    if (count := max(round((video.duration or 0) * fps), 1, *(last for _, last in ranges))) > _MOST_FRAMES:
        raise InputError(f"it would have {count:,} frames, and the limit is {_MOST_FRAMES:,}; check times and --fps")
    labels = np.full(count, BACKGROUND, object)
    for segment, (first, last) in zip(segments, ranges, strict=True):
        labels[first - 1 : last] = segment.label
    content = "\n".join(labels) + "\n"
    if sorted(frames_of(s.start, s.end, fps) for s in load_frames(content, fps).segments or ()) != sorted(ranges):
        log.warning("Video %r: a frame has one class, so segments that overlap or touch in a class changed.", name)
    return content.encode(errors="backslashreplace")


def read_thumos(paths: list[Path]) -> Annotations:
    segments: defaultdict[str, list[Segment]] = defaultdict(list)
    subsets: dict[str, str | None] = {}
    for path in paths:
        with errors_about(path):
            stem, content = path.stem, read_text(path)
        label, _, subset = stem.rpartition("_") if stem.endswith(("_val", "_test", "_train")) else (stem, "", "")
        for line, cells in enumerate(map(str.split, content.splitlines()), 1):
            with errors_about(f"{stem}: line {line}"):
                if len(cells) not in (0, 3):
                    raise InputError("give a video, a start and an end, with spaces between them")
                if cells:
                    span = seconds(cells[1], "start"), seconds(cells[2], "end")
                    segments[cells[0]].append(Segment(*span, text(label, "label")))
                    subsets[cells[0]] = subset or None
    return {name: Video(own, subsets[name]) for name, own in segments.items()}
