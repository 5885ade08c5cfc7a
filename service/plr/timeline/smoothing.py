"""Posteriors at several scales -> one smooth set.

Scales come shortest first. The filters are centred, of an odd width, and run along the first axis.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plr.core.arrays import FloatArray
from plr.core.grid import TimeGrid
from plr.schemas.records import Fusion

# For the shortest, the middle and the longest scale.
_WEIGHTED, _LBSA_STEADY, _LBSA_AT_CHANGE = (0.15, 0.30, 0.55), (0.20, 0.35, 0.45), (0.50, 0.27, 0.23)
_ZONE_STEPS = 7
_VALUES_AT_ONCE = 2**20


class Posteriors(NamedTuple):
    values: FloatArray  # [T, 1 + C], the background first
    grid: TimeGrid


def fuse(scales: Sequence[Posteriors], fusion: Fusion) -> Posteriors:
    """On the grid of the scale with the most steps. The others hold their ends beyond their own."""
    scales = scales[-2:] if fusion == "two-scale" else scales
    if len(scales) == 1:
        return scales[0]
    finest = max(scales, key=lambda scale: len(scale.values))
    aligned = [_resample(scale, finest) for scale in scales]
    if fusion == "lbsa":
        weights = lbsa_weights(aligned[0], len(scales))
    else:
        weights = _scale_weights(_WEIGHTED if fusion == "weighted" else (1, 1, 1), len(scales))[None]
    fused = np.zeros(finest.values.shape)
    for weight, values in zip(weights.T, aligned, strict=True):
        fused += weight[:, None] * values
    return Posteriors(fused, finest.grid)


def lbsa_weights(shortest: FloatArray, scales: int) -> FloatArray:
    """[T, scales]. Near any change of the shortest scale's likeliest class, weight moves to that scale."""
    likeliest = shortest.argmax(axis=1)
    changes = np.diff(likeliest, prepend=likeliest[0]) != 0
    zone = np.convolve(changes, np.ones(_ZONE_STEPS))[_ZONE_STEPS // 2 :][: len(changes)] > 0
    share = moving_mean(zone[:, None] * 1.0, 3)
    return (1 - share) * _scale_weights(_LBSA_STEADY, scales) + share * _scale_weights(_LBSA_AT_CHANGE, scales)


def _scale_weights(three: Sequence[float], scales: int) -> FloatArray:
    weights = np.interp(np.linspace(0, 2, scales), range(3), three)
    return weights / weights.sum()


def _resample(scale: Posteriors, onto: Posteriors) -> FloatArray:
    if scale.grid == onto.grid and len(scale.values) == len(onto.values):
        return scale.values
    at, steps = scale.grid.to_rows(onto.grid.to_seconds(np.arange(len(onto.values), dtype=float))), len(scale.values)
    return np.column_stack([np.interp(at, np.arange(steps), column) for column in scale.values.T])


def odd_width(seconds: float, rate: float) -> int:
    return round(seconds * rate) // 2 * 2 + 1


def moving_mean(values: FloatArray, width: int) -> FloatArray:
    """The ends are held."""
    if width == 1:
        return values
    sums = np.pad(values, ((width // 2 + 1, width // 2), (0, 0)), "edge").cumsum(axis=0, dtype=np.float64)
    return np.maximum((sums[width:] - sums[:-width]) / width, 0)


def moving_median(values: FloatArray, width: int) -> FloatArray:
    """Zeros lie beyond the ends."""
    if width == 1:
        return values
    windows = sliding_window_view(np.pad(values, ((width // 2, width // 2), (0, 0))), width, axis=0)
    medians, step = np.empty_like(values), max(_VALUES_AT_ONCE // windows[0].size, 1)
    for first in range(0, len(values), step):
        medians[first : first + step] = np.sort(windows[first : first + step], axis=2)[..., width // 2]
    return medians
