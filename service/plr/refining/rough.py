"""One recording's rough segments, with all that is known of them before anything is decided."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray

# Evidence on an edge is a curve over a window of this many bins, which reaches this many lengths each way.
BINS, REACH = 41, 0.6
OFFSETS = np.linspace(-REACH, REACH, BINS)
# A microsecond, and a little for the rounding of a difference.
TOUCHING_SECONDS = 1.001e-6
# Two segments say nothing about each other if they overlap by this share of the hypotenuse of their lengths.
UNRELATED = 0.7
# Errors of 20% label about 11% of the time twice where all segments touch, and two full tracks half of it.
_DOUBLED = 0.2


class EdgeEvidence(NamedTuple):
    """What the features say about N segments."""

    # [N, 2]: the spans around whose edges the curves lie.
    windows: FloatArray
    # [N, 2, BINS]: the log-likelihood of the start and of the end being there, up to a constant.
    curves: FloatArray
    # [N, 2]: the mean and the spread of the log length of each one's class. The spread is infinite if unknown.
    usual: FloatArray
    # [N, 2]: how much better an error, and a habit, may seem to explain an edge that is in fact exact.
    misfit: FloatArray
    # How much a model's curves count. None for untrained cues, whose worth the labels have to show.
    scale: float | None


@dataclass(frozen=True)
class Rough:
    """Times are in seconds."""

    spans: FloatArray  # [N, 2], N >= 1
    labels: IntArray  # [N]
    evidence: EdgeEvidence
    # [N]: those that make up the timeline, if not all do. The others, such as a detector's second guesses, stand alone.
    members: NDArray[np.bool_] | None = None

    def take(self, which: IntArray) -> "Rough":
        windows, curves, usual, misfit, scale = self.evidence
        evidence = EdgeEvidence(windows[which], curves[which], usual[which], misfit[which], scale)
        members = None if self.members is None else self.members[which]
        return Rough(self.spans[which], self.labels[which], evidence, members)

    @cached_property
    def lengths(self) -> FloatArray:
        return self.spans[:, 1] - self.spans[:, 0]

    @cached_property
    def by_middle(self) -> IntArray:
        return np.lexsort([self.labels, self.lengths, self.spans.sum(axis=1)])

    @cached_property
    def in_order(self) -> IntArray:
        """The members."""
        return self.by_middle if self.members is None else self.by_middle[self.members[self.by_middle]]

    @cached_property
    def by_class(self) -> IntArray:
        return self.in_order[np.argsort(self.labels[self.in_order], kind="stable")]

    @cached_property
    def neighbours(self) -> IntArray:
        """[2, P]: each segment that has a next one, and that one. Classes that run side by side are kept apart."""
        apart = self._side_by_side()
        order = self.by_class if apart else self.in_order
        one, other = pairs = np.stack([order[:-1], order[1:]])
        depth = (self.spans[one, 1] - self.spans[other, 0]) / np.hypot(self.lengths[one], self.lengths[other])
        return pairs[:, (depth < UNRELATED) & ((self.labels[one] == self.labels[other]) | (not apart))]

    @cached_property
    def gaps(self) -> FloatArray:
        """[P], below 0 for an overlap"""
        return self.spans[self.neighbours[1], 0] - self.spans[self.neighbours[0], 1]

    @cached_property
    def joined(self) -> NDArray[np.bool_]:
        """[P]: whether the two were drawn with one edge between them, a joint"""
        return abs(self.gaps) <= TOUCHING_SECONDS

    @cached_property
    def edge_weights(self) -> FloatArray:
        """[N, 2]: how much of a measurement each edge is. The two sides of a joint are half of one each."""
        weights, (one, other) = np.ones_like(self.spans), self.neighbours[:, self.joined]
        weights[one, 1] = weights[other, 0] = 0.5
        return weights

    @cached_property
    def edge_lengths(self) -> FloatArray:
        """[N, 2]: the length with which each edge's error grows. A joint goes mostly by its shorter side."""
        lengths, (one, other) = np.repeat(self.lengths[:, None], 2, axis=1), self.neighbours[:, self.joined]
        lengths[one, 1] = lengths[other, 0] = 2 / (1 / self.lengths[one] + 1 / self.lengths[other])
        return lengths

    def _side_by_side(self) -> bool:
        """Whether more is labelled twice than rough edges would explain, as when posture and activity are tracks."""
        spans = self.spans[self.in_order]
        spans = spans[np.argsort(spans[:, 0])]
        doubled = np.minimum(np.maximum.accumulate(spans[:-1, 1]), spans[1:, 1]) - spans[1:, 0]
        return bool(doubled.clip(0).sum() > _DOUBLED * self.lengths[self.in_order].sum())


def windows_of(spans: FloatArray) -> FloatArray:
    """The stretches [N, 2] that evidence on these spans is read from."""
    return spans + np.diff(spans) * OFFSETS[[0, -1]]


def log_bell(squared: FloatArray, tails: FloatArray | float) -> FloatArray:
    """The log density of an error of sqrt(`squared`) spreads, over that of none: Student's t, or at 0 a Gaussian."""
    if not np.any(tails):
        return squared * -0.5
    tails = np.maximum(tails, 1e-3).astype(squared.dtype)
    return np.log1p(tails * squared) * (-0.5 / tails - 0.5)
