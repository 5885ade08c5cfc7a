"""Posteriors at several scales -> one set. Scales come shortest first."""

from collections.abc import Sequence

import numpy as np

from plr.core.arrays import FloatArray
from plr.schemas.records import Fusion
from plr.timeline.filters import moving_mean
from plr.timeline.types import Posteriors

# For the shortest, the middle and the longest scale.
_WEIGHTED, _LBSA_STEADY, _LBSA_AT_CHANGE = (0.15, 0.30, 0.55), (0.20, 0.35, 0.45), (0.50, 0.27, 0.23)
_ZONE_STEPS = 7


def fuse(scales: Sequence[Posteriors], fusion: Fusion) -> Posteriors:
    """On the grid of the scale with the most steps. The others hold their ends beyond their own."""
    scales = scales[-2:] if fusion == "two-scale" else scales
    if len(scales) == 1:
        return scales[0]
    finest = max(scales, key=lambda scale: len(scale.values))
    aligned = [_aligned(scale, finest) for scale in scales]
    if fusion == "lbsa":
        weights = lbsa_weights(aligned[0], len(scales))
    else:
        weights = _spread(_WEIGHTED if fusion == "weighted" else (1, 1, 1), len(scales))[None]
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
    return (1 - share) * _spread(_LBSA_STEADY, scales) + share * _spread(_LBSA_AT_CHANGE, scales)


def _spread(three: Sequence[float], scales: int) -> FloatArray:
    weights = np.interp(np.linspace(0, 2, scales), range(3), three)
    return weights / weights.sum()


def _aligned(scale: Posteriors, onto: Posteriors) -> FloatArray:
    if scale.grid == onto.grid and len(scale.values) == len(onto.values):
        return scale.values
    at, steps = scale.grid.to_rows(onto.grid.to_seconds(np.arange(len(onto.values), dtype=float))), len(scale.values)
    return np.column_stack([np.interp(at, np.arange(steps), column) for column in scale.values.T])
