"""One training video. Its features stay on disk and are mapped when needed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plr.core.annotations import Segment
from plr.core.arrays import FloatArray, IntArray
from plr.core.grid import TimeGrid, interpolate
from plr.inputs.arrays import open_npy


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

    def read(self, start: int = 0, count: int | None = None) -> FloatArray:
        """Float32 rows. Only those asked for are read from the disk."""
        stop = min(start + (count or self.rows), self.rows)
        stored, taken = open_npy(self.path), slice(self.first + start, self.first + stop)
        if self.resampled_rows:
            return interpolate(stored, self.resampled_rows, taken)
        return np.array(stored[taken], np.float32, order="C")

    def segments(self, grid: TimeGrid, classes: Sequence[str]) -> list[Segment]:
        spans = grid.to_seconds(self.spans).tolist()
        return [Segment(start, end, classes[label]) for (start, end), label in zip(spans, self.labels, strict=True)]


def class_counts(videos: Iterable[LabelledVideo], classes: int) -> IntArray:
    """[V, C]: each video's segments of each class."""
    return np.array([np.bincount(video.labels, minlength=classes) for video in videos])


def segment_lengths(videos: Sequence[LabelledVideo], resize_rows: int | None) -> FloatArray:
    """In the rows that the model sees."""
    return np.concatenate([np.diff(video.spans)[:, 0] * (resize_rows or video.rows) / video.rows for video in videos])
