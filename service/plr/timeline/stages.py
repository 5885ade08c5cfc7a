"""Scored spans, and the record layer's stages that tidy them, in their order. Each returns them in order of time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray
from plr.core.grid import TimeGrid
from plr.timeline.smoothing import moving_mean, odd_width

_ENERGY_SECONDS = 2.0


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


def merge_gaps(records: ScoredSpans, gap: float) -> ScoredSpans:
    """Joins neighbours of one class that are less than `gap` apart."""
    merged: list[list[float]] = []
    for start, end, label, confidence in records.rows():
        if gap and merged and merged[-1][2] == label and start - merged[-1][1] < gap:
            merged[-1] = [merged[-1][0], end, label, (merged[-1][3] + confidence) / 2]
        else:
            merged.append([start, end, label, confidence])
    return ScoredSpans.of(merged)


def snap(records: ScoredSpans, magnitude: FloatArray, grid: TimeGrid, reach: float) -> ScoredSpans:
    """Moves a start to the steepest change of the signal nearby and an end to its steepest fall, however slight."""
    if len(magnitude) < 2:
        return records
    slope = np.gradient(moving_mean(magnitude[:, None], odd_width(_ENERGY_SECONDS, grid.rate))[:, 0])
    times, spans = grid.to_seconds(np.arange(len(slope), dtype=float)), records.spans.copy()
    for edges, steepness in zip(spans.T, (abs(slope), -slope), strict=True):
        nearby = zip(times.searchsorted(edges - reach), times.searchsorted(edges + reach, "right"), strict=True)
        for index, (first, stop) in enumerate(nearby):
            if stop - first > grid.rate:
                steepest = times[first + steepness[first:stop].argmax()]
                if abs(steepest - edges[index]) < reach:
                    edges[index] = steepest
    return records._replace(spans=np.where(spans[:, :1] < spans[:, 1:], spans, records.spans))


def resolve_overlaps(records: ScoredSpans) -> ScoredSpans:
    """One class's are joined. Of two classes, the later one gives way unless it is the more confident."""
    kept: list[list[float]] = []
    for start, end, label, confidence in records.rows():
        if kept and start < (last := kept[-1])[1]:
            if label == last[2]:
                last[1] = max(last[1], end)
                continue
            if confidence > last[3]:
                last[1] = max((start + last[1]) / 2, last[0])
            start = last[1]
        if start < end:
            kept.append([start, end, label, confidence])
    return ScoredSpans.of([row for row in kept if row[0] < row[1]])


def cut_out(records: ScoredSpans, holes: FloatArray) -> ScoredSpans:
    """What lies outside `holes` [G, 2], which are in order."""
    pieces = []
    for start, end, *rest in records.rows():
        inside = holes[holes[:, 1].searchsorted(start, "right") : holes[:, 0].searchsorted(end)]
        edges = np.array([start, *inside.ravel(), end]).reshape(-1, 2)
        pieces += [[first, last, *rest] for first, last in edges.tolist() if last - first > 1e-6]
    return ScoredSpans.of(pieces)


def top_k(records: ScoredSpans, most: int) -> ScoredSpans:
    """Each class's most confident record comes before any class's second. 0 keeps all."""
    ranked = np.argsort(-records.confidence, kind="stable")
    leads = np.isin(np.arange(len(ranked)), np.unique(records.labels[ranked], return_index=True)[1])
    return records.take(np.sort(np.concatenate([ranked[leads], ranked[~leads]])[: most or None]))
