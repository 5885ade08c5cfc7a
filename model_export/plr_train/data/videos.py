"""Training videos, whose features stay on disk until they are needed, and the folds in which they are held out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from plr.core.annotations import Segment
from plr.core.arrays import FloatArray, IntArray
from plr.core.grid import TimeGrid, interpolate
from plr.inputs.arrays import open_npy

_FOLDS = 4


@dataclass(frozen=True)
class LabelledVideo:
    """All rows are at the model's rate, whatever the file's. An unlabelled video has no spans and no labels."""

    name: str
    path: Path
    rows: int
    spans: FloatArray  # [G, 2], in rows
    labels: IntArray  # [G]
    # The row of the whole recording at which this video begins.
    first: int = 0
    # The whole recording's rows, where the file holds another number.
    resampled_rows: int | None = None
    # [G], the loss weights of pseudo-labels; 0 marks a doubtful span.
    weights: FloatArray | float = 1.0
    # Where its rows lie in seconds, and the labels that its spans were made from.
    grid: TimeGrid = field(default_factory=lambda: TimeGrid.at(1))
    given: Sequence[Segment] = ()
    # Videos of one user are held out together.
    user: str | None = None
    # Set if half of its views are to be seen as in a mirror.
    mirror: Callable[[FloatArray], FloatArray] | None = None

    def read(self, start: int = 0, count: int | None = None) -> FloatArray:
        """Float32 rows. Only those asked for are read from the disk."""
        stop = min(start + (count or self.rows), self.rows)
        stored, taken = open_npy(self.path), slice(self.first + start, self.first + stop)
        if self.resampled_rows:
            return interpolate(stored, self.resampled_rows, taken)
        return np.array(stored[taken], np.float32, order="C")

    @property
    def extent(self) -> tuple[float, float]:
        return self.grid.extent(self.rows)

    def segments(self, grid: TimeGrid, classes: Sequence[str]) -> list[Segment]:
        spans = grid.to_seconds(self.spans).tolist()
        return [Segment(start, end, classes[label]) for (start, end), label in zip(spans, self.labels, strict=True)]


Folds = Sequence[Sequence[LabelledVideo]]


def class_counts(videos: Iterable[LabelledVideo], classes: int) -> IntArray:
    """[V, C]: each video's segments of each class."""
    return np.array([np.bincount(video.labels, minlength=classes) for video in videos])


def segment_lengths(videos: Sequence[LabelledVideo], resize_rows: int | None) -> FloatArray:
    """In the rows that the model sees."""
    return np.concatenate([np.diff(video.spans)[:, 0] * (resize_rows or video.rows) / video.rows for video in videos])


def make_folds(videos: Sequence[LabelledVideo], classes: int) -> Folds:
    """Up to four groups, each with segments, over which every class is spread as evenly as it can be."""
    if sum(len(video.labels) > 0 for video in videos) == 1:
        videos = [piece for video in videos for piece in _pieces(video)]
    by_user = defaultdict[str | int, list[LabelledVideo]](list)
    apart = len({video.user for video in videos if len(video.labels)}) > 1
    for number, video in enumerate(videos):
        by_user[video.user if apart and video.user else number].append(video)
    count = min(_FOLDS, sum(segment_count(group) > 0 for group in by_user.values()))
    folds: list[list[LabelledVideo]] = [[] for _ in range(count)]
    holds, segments = np.zeros((count, classes)), np.zeros(count)
    for group in sorted(by_user.values(), key=lambda group: -segment_count(group)):
        own = np.unique(np.concatenate([video.labels for video in group]))
        index = min(range(count), key=lambda i: (bool(folds[i]), holds[i, own].sum(), segments[i], len(folds[i])))
        folds[index] += group
        holds[index, own] += 1
        segments[index] += max(1, segment_count(group))
    return folds


def without(folds: Folds, index: int) -> list[LabelledVideo]:
    return [video for other, fold in enumerate(folds) if other != index for video in fold]


def segment_count(videos: Sequence[LabelledVideo]) -> int:
    return sum(len(video.labels) for video in videos)


def with_known_classes(folds: Folds) -> Folds:
    """Of each fold, the videos whose classes the other folds mostly show, as training does for a user's videos."""
    kept = []
    for index, fold in enumerate(folds):
        seen = [label for video in without(folds, index) for label in video.labels]
        kept.append([video for video in fold if np.isin(video.labels, seen).sum() >= 0.75 * len(video.labels)])
    return kept


def _pieces(video: LabelledVideo) -> list[LabelledVideo]:
    """A lone recording, cut between segments into stretches that stand in for videos."""
    order = np.argsort(video.spans[:, 0])
    spans, labels = video.spans[order], video.labels[order]
    groups = [group for group in np.array_split(np.arange(len(spans)), _FOLDS) if len(group)]
    cuts = [round(float(spans[a[-1], 1] + spans[b[0], 0]) / 2) for a, b in pairwise(groups)]
    pieces = []
    for first, stop in pairwise(sorted({0, video.rows, *(min(max(cut, 0), video.rows) for cut in cuts)})):
        inside = spans.clip(first - 0.5, stop - 0.5) - first
        kept = np.diff(inside)[:, 0] > np.diff(spans)[:, 0] / 2
        pieces.append(replace(video, first=first, rows=stop - first, spans=inside[kept], labels=labels[kept]))
    return pieces if any(len(piece.labels) for piece in pieces) else [video]
