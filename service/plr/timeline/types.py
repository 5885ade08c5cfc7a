"""What the stages hand to each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray
from plr.core.grid import TimeGrid


class Posteriors(NamedTuple):
    values: FloatArray  # [T, 1 + C], the background first
    grid: TimeGrid


class ScoredSpans(NamedTuple):
    spans: FloatArray  # [N, 2], in seconds
    labels: IntArray  # [N], without the background
    confidence: FloatArray  # [N]

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]]) -> "ScoredSpans":
        """From (start, end, label, confidence)."""
        table = np.array(rows, np.float64).reshape(-1, 4)
        return cls(table[:, :2], table[:, 2].astype(np.int64), table[:, 3])

    def rows(self) -> list[list[float]]:
        """The reverse of `of`, in order of time."""
        return sorted(np.column_stack(self).tolist(), key=lambda row: row[0])

    def within(self, extent: tuple[float, float]) -> "ScoredSpans":
        spans = self.spans.clip(*extent)
        return self._replace(spans=spans).take(spans[:, 1] > spans[:, 0])

    def take(self, chosen: IntArray | NDArray[np.bool_]) -> "ScoredSpans":
        return ScoredSpans._make(column[chosen] for column in self)
