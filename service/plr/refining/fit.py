"""How well an annotator's error would explain some labels: the evidence on their edges, and their spacing."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray
from plr.refining.rough import OFFSETS, Rough, log_bell
from plr.refining.spacing import Spacing

# The chance that the evidence on an edge is simply wrong. It keeps one such edge from deciding.
_WRONG = 0.03
# The spread of an edge's place within a bin, in lengths.
_BLUR = 0.4 * (OFFSETS[1] - OFFSETS[0])
# Errors of size s stretch the given lengths, beside which they then look like s / (1 + this * s):
# to the evidence, and to the spacing, where an overlap has stretched both segments.
_STRETCHING, _STRETCHING_IN_PAIRS = 0.6, 1.3
# A model's scale also allows for the two edges of a meeting showing the same thing. From this one up, the evidence on
# a single edge is taken as it is.
_SOUND_SCALE = 0.7
_VALUES_AT_ONCE = 2**17


class Errors(NamedTuple):
    """H errors to try, [H] each. Size and lateness are in one unit: a segment's own length where `by_length` is 1,
    the typical segment's where it is 0, and in between a mix."""

    size: FloatArray
    by_length: FloatArray
    tails: FloatArray
    late_start: FloatArray
    late_end: FloatArray

    def varied(self, **values: FloatArray | float) -> "Errors":
        """Arrays along different axes give every combination."""
        return Errors._make(part.ravel() for part in np.broadcast_arrays(*(self._asdict() | values).values()))

    def take(self, which: slice) -> "Errors":
        return Errors._make(part[which] for part in self)

    def with_no_error_first(self) -> "Errors":
        return Errors._make(np.append(0.0, part) for part in self)

    @property
    def has_habit(self) -> FloatArray:
        return np.sign(abs(self.late_start) + abs(self.late_end))


NO_ERROR = Errors(*np.zeros((5, 1)))


class LabelFit:
    """For the labels of some recordings together."""

    def __init__(self, recordings: Sequence[Rough]) -> None:
        self.recordings, self.spacing = recordings, Spacing(recordings)
        self._lengths = np.concatenate([rough.edge_lengths for rough in recordings])
        self._weights = np.concatenate([rough.edge_weights for rough in recordings])
        self.count, self.edges = len(self._lengths), float(self._weights.sum())
        self.typical_s = float(np.sort(np.concatenate([rough.lengths for rough in recordings]))[self.count // 2])
        self.scale = recordings[0].evidence.scale

    @cached_property
    def misfits(self) -> FloatArray:
        """[recordings, 2]: the evidence's, summed over the edges"""
        return np.array([rough.edge_weights.sum(axis=1) @ rough.evidence.misfit for rough in self.recordings])

    @cached_property
    def _bins(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """-> the move to each bin and the curve there, [N, 2, BINS], and each window's length [N, 1]"""
        windows = np.concatenate([rough.evidence.windows for rough in self.recordings])
        curves = np.concatenate([rough.evidence.curves for rough in self.recordings]).astype(np.float32)
        lengths, spans = np.diff(windows), np.concatenate([rough.spans for rough in self.recordings])
        moves = ((windows - spans)[..., None] + OFFSETS * lengths[..., None]) / self._lengths[..., None]
        return moves.clip(-1e4, 1e4).astype(np.float32), curves - curves.max(axis=2, keepdims=True), lengths

    def likelihoods(self, weight: float | None = None) -> FloatArray:
        """[N, 2, BINS], with a mean of 1"""
        raw = np.exp(np.float32(weight or min((self.scale or 1) / _SOUND_SCALE, 1)) * self._bins[1])
        return raw * ((1 - _WRONG) / raw.mean(axis=2, keepdims=True)) + _WRONG

    def _units(self, errors: Errors, lengths: FloatArray, stretching: float) -> tuple[FloatArray, FloatArray]:
        """-> each error's unit and its spread, [H, *lengths.shape], in seconds"""
        squared = errors.by_length[:, None, None] ** 2
        units = np.sqrt(squared * lengths**2 + (1 - squared) * self.typical_s**2)
        return units, units * (errors.size / (1 + stretching * errors.size * errors.by_length))[:, None, None]

    def _chances(self, errors: Errors) -> FloatArray:
        """[H, N, 2, BINS]: in proportion to the chance that the true edge is in each bin"""
        moves, _, windows = self._bins
        units, spreads = (part / self._lengths for part in self._units(errors, self._lengths, _STRETCHING))
        variance = spreads**2 + (_BLUR * windows / self._lengths) ** 2
        late = np.stack([errors.late_start, errors.late_end], axis=1)[:, None] * units
        parts = late.clip(-1e4, 1e4), 1 / variance, errors.tails[:, None, None] * spreads**2 / variance
        late, sureness, tails = (part.astype(np.float32)[..., None] for part in parts)
        return np.exp(np.maximum(log_bell((moves + late) ** 2 * sureness, tails), -40))

    def by_evidence(self, errors: Errors, likelihoods: FloatArray) -> FloatArray:
        """[H, 2]: the log-likelihood of the starts and of the ends"""
        step, each = max(_VALUES_AT_ONCE // likelihoods.size, 1), []
        for first in range(0, len(errors.size), step):
            chances = self._chances(errors.take(slice(first, first + step)))
            each.append(np.einsum("hneb,neb->hne", chances, likelihoods) / np.einsum("hneb->hne", chances))
        return (np.log(np.concatenate(each)) * self._weights).sum(axis=1)

    def by_spacing(self, errors: Errors) -> tuple[FloatArray, FloatArray]:
        """-> the log-likelihoods [H], and the shares of the kinds of neighbours [H, kinds]"""
        units, spreads = self._units(errors, self.spacing.lengths, _STRETCHING_IN_PAIRS)
        lateness = np.stack([errors.late_end, errors.late_start], axis=1)[..., None] * units
        return self.spacing.fit(spreads, lateness, errors.tails)

    def leans(self, error: Errors) -> tuple[float, float]:
        """How much of the evidence's pull on the edges is the same for all, from 0 to 1 -> in or out, early or late"""
        chances = self._chances(error)[0] * self.likelihoods()
        pulls = (chances * self._bins[0]).sum(axis=2) / chances.sum(axis=2)
        start, end = pulls.mean(axis=0) / (np.sqrt((pulls**2).mean()) + 1e-30)
        return float(abs(start - end) / 2), float(abs(start + end) / 2)
