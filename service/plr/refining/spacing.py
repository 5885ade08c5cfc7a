"""What the labels' own spacing says: how neighbours really lie, and how much error the rest shows.

Where many segments touch, errors turn each meeting into a small gap or a small overlap, as often one as the other.
Real gaps come on one side only. That tells the size of the errors without a look at any feature.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from plr.core.arrays import FloatArray
from plr.refining.rough import UNRELATED, Rough, log_bell

# Neighbours touch, have one of these gaps, or overlap. A gap is in the geometric mean of their two lengths.
_GAPS = np.array([0, *(0.02 * 2.5 ** np.arange(10))], np.float32)
_GAP_VARIANCES = (0.45 * _GAPS) ** 2 + 1e-12
# Each kind is counted as if it had been seen this often already.
_TOUCHING_START, _GAP_START, _OVERLAP_START = 1.5, 0.15, 0.05
_ROUNDS = 8
# An overlap of less than this is only rounding.
_ROUNDING = 0.005
# Not even a machine's repetitions are taken to be more alike in log length than this, nor others less than that.
_STEADIEST, LOOSEST = 0.06, 1.0
_MEDIAN_IN_SPREADS = 0.6745


class Spacing:
    """Of some recordings together. P counts the neighbours that are drawn with an edge each, and H the errors tried."""

    def __init__(self, recordings: Sequence[Rough]) -> None:
        apart = ~np.concatenate([rough.joined for rough in recordings])
        self.joints = len(apart) - np.count_nonzero(apart)
        self.lengths = np.hstack([rough.lengths[rough.neighbours] for rough in recordings])[:, apart]
        self._gaps = np.concatenate([rough.gaps for rough in recordings])[apart]
        self._units = np.sqrt(self.lengths[0] * self.lengths[1])
        self._overlaps = (self._gaps < 0) * self._units / np.hypot(*self.lengths) / UNRELATED
        # Whoever draws no overlap can see the neighbour, and then the spacing cannot show an error.
        self.tidy = not (self._gaps < -_ROUNDING * self._units).any()
        # Whoever draws joints leaves few meetings unjoined.
        unjoined = 0.02 if self.tidy and self.joints else 1 / (1 + 4 * self.joints / max(len(self._gaps), 1))
        self._start = np.array([_TOUCHING_START * unjoined, *[_GAP_START] * (len(_GAPS) - 1), _OVERLAP_START])
        repeats = [np.diff(np.log(r.lengths[r.by_class]))[np.diff(r.labels[r.by_class]) == 0] for r in recordings]
        self._changes = np.concatenate(repeats)

    def fit(self, spreads: FloatArray, lateness: FloatArray, tails: FloatArray) -> tuple[FloatArray, FloatArray]:
        """-> each error's log-likelihood [H], and the shares of the kinds of neighbours under it [H, kinds]

        `spreads` and `lateness` [H, 2, P] are those of the first segment's end and of the second's start, in seconds.
        """
        gaps = ((self._gaps + lateness[:, 0] - lateness[:, 1]) / self._units).astype(np.float32)[..., None]
        noise = ((spreads**2).sum(axis=1) / self._units**2).clip(max=1e12).astype(np.float32)[..., None]
        variance = noise + _GAP_VARIANCES
        own_tails = tails[:, None, None].astype(np.float32) * noise / variance
        bell = np.exp(log_bell((gaps.clip(-1e6, 1e6) - _GAPS) ** 2 / variance, own_tails).clip(-40))
        density = np.empty((*gaps.shape[:2], len(self._start)))
        density[..., :-1], density[..., -1] = bell * (1 - own_tails / 4) / np.sqrt(2 * np.pi * variance), self._overlaps
        density += 1e-6
        # Expectation-maximisation.
        total, shares = len(self._gaps) + self._start.sum(), np.tile(self._start / self._start.sum(), (len(gaps), 1, 1))
        across = density.transpose(0, 2, 1)
        for _ in range(_ROUNDS):
            shares = (shares * (1 / (shares @ across) @ density) + self._start) / total
        return np.log(shares @ across).sum(axis=(1, 2)) + np.log(shares[:, 0]) @ self._start, shares[:, 0]

    @cached_property
    def _unsteadiness(self) -> float:
        """The variance of the log length among repetitions, errors included."""
        middle = np.sort(abs(self._changes))[len(self._changes) // 2]
        return float((middle / _MEDIAN_IN_SPREADS) ** 2 / 2) + 1e-6

    def cost_in_rhythm(self, shares: FloatArray) -> FloatArray:
        """[H]: how much repetitions speak against errors of these shares of the length, by being steadier than that"""
        if len(self._changes) < 3:
            return np.zeros_like(shares)
        excess = np.maximum(2 * shares**2 / self._unsteadiness, 1)
        return 0.3 * len(self._changes) * (np.log(excess) - 1 + 1 / excess)

    def layout(self, kinds: FloatArray, share: float) -> dict[str, float]:
        """As fields of a `Tolerance`, from `fit`'s shares of the kinds and the error as a share of the length."""
        logs, weights = np.log(_GAPS[1:]), kinds[1:-1] / kinds[1:-1].sum()
        mean, rhythm = logs @ weights, LOOSEST
        if (count := len(self._changes)) >= 3:
            # The less certain it is how much of the unsteadiness is error, the more of it is taken to be real.
            real = max(self._unsteadiness - 2 * share**2, 0) + self._unsteadiness / np.sqrt(count)
            rhythm = min(np.sqrt(real + _STEADIEST**2), LOOSEST)
        spread = np.sqrt((logs - mean) ** 2 @ weights + 0.3)
        return {
            "touching": kinds[0],
            "overlapping": kinds[-1],
            "gap": np.exp(mean),
            "gap_spread": spread,
            "rhythm": rhythm,
        }
