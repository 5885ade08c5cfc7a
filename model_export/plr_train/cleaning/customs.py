"""What is usual in a set of labels: which classes follow which, and how long each lasts."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr_train.cleaning.timelines import Timeline

# The neighbours, in order of time, whose classes hint at a segment's.
_LAGS = (-2, -1, 1, 2)


class Customs:
    """What is usual in a set of labels, as counts, from which a recording's own can be taken away."""

    def __init__(self, timelines: Iterable[Timeline], classes: int) -> None:
        self.classes = classes
        # How often a class has another, or the recording's end, at each lag; and each one's count and log lengths.
        self.beside, self.lengths = np.zeros((len(_LAGS), classes + 1, classes)), np.zeros((3, classes))
        for timeline in timelines:
            self._add(timeline, 1)

    def _add(self, timeline: Timeline, sign: int) -> None:
        spans, labels = timeline
        for table, others in zip(self.beside, self._neighbours(timeline, None), strict=True):
            np.add.at(table, (others, labels), sign)
        logs = np.log(np.diff(spans)[:, 0])
        self.lengths += sign * np.array([np.bincount(labels, logs**power, self.classes) for power in range(3)])

    def _neighbours(self, timeline: Timeline, spans: FloatArray | None) -> list[IntArray]:
        """The classes at each lag from the timeline's own segments, or from new `spans` among them."""
        order = np.argsort(middles := timeline.spans.sum(axis=1), kind="stable")
        places = np.argsort(order) if spans is None else middles[order].searchsorted(spans.sum(axis=1))
        padded = np.pad(timeline.labels[order], 2, constant_values=self.classes)
        return [padded[places + 2 + lag - (spans is not None and lag > 0)] for lag in _LAGS]

    def without(self, timeline: Timeline) -> "Customs":
        others = Customs([], self.classes)
        others.beside, others.lengths = self.beside.copy(), self.lengths.copy()
        others._add(timeline, -1)
        return others

    @cached_property
    def shares(self) -> FloatArray:
        return (self.lengths[0] + 0.5) / (self.lengths[0] + 0.5).sum()

    @cached_property
    def _usual_lengths(self) -> tuple[FloatArray, FloatArray]:
        """Of the log length. Each class begins with two segments' worth of all of them."""
        counts, sums, squares = self.lengths + 2 * self.lengths.sum(axis=1, keepdims=True) / max(
            self.lengths[0].sum(), 1
        )
        means = sums / np.maximum(counts, 1)
        return means, np.sqrt(np.maximum(squares / np.maximum(counts, 1) - means**2, 0) + 0.02)

    def length_fit(self, spans: FloatArray) -> FloatArray:
        """[N, C]: the log-density of each span's log length, under Student's t."""
        means, spreads = self._usual_lengths
        return -2.5 * np.log1p(((np.log(np.diff(spans)) - means) / spreads) ** 2 / 4) - np.log(spreads)

    def order_fit(self, timeline: Timeline, spans: FloatArray | None = None) -> FloatArray:
        """[N, C, 3]: how much likelier each class is for the near neighbours, the far ones, and the recording's others.

        Of the timeline's own segments, or of new `spans`.
        """
        beside = self._neighbours(timeline, spans)
        fits = []
        for table, others in zip(self.beside, beside, strict=True):
            fits.append(np.log((table[others] / self.shares + 2) / (table[others].sum(axis=1, keepdims=True) + 2)))
        here = np.tile(np.bincount(timeline.labels, minlength=self.classes), (len(beside[0]), 1))
        if spans is None:
            here[np.arange(len(here)), timeline.labels] -= 1
        alike = np.log((here / self.shares + 2) / (here.sum(axis=1, keepdims=True) + 2))
        return np.stack([fits[1] + fits[2], fits[0] + fits[3], alike], axis=2)

    def break_fit(self, timeline: Timeline, spans: FloatArray | None = None) -> FloatArray:
        """[N]: how usual it would be for the segments before and after each to follow each other directly."""
        _, before, after, _ = self._neighbours(timeline, spans)
        table, known = self.beside[1], after.clip(max=self.classes - 1)
        fit = np.log((table[before, known] / self.shares[known] + 2) / (table[before].sum(axis=1) + 2))
        return fit * (after < self.classes)
