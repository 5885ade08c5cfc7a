"""Centred filters along the first axis, of an odd width."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plr.core.arrays import FloatArray

_VALUES_AT_ONCE = 2**20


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
