"""A sensor's samples as they were recorded, and putting them on an even clock."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, check_layout
from plr.core.errors import InputError

# A channel has dropped out once it is silent for this long, and for this many of its usual intervals.
_DROPOUT_SECONDS, _DROPOUT_INTERVALS = 0.25, 5
# The longest usual interval of a channel that is slower than the others.
_SLOWEST_SECONDS = 60.0
_AT_ONCE = 2**18


@dataclass(frozen=True)
class Signal:
    """A sample stands for the `1 / rate` seconds that begin at its time. The arrays may be mapped files."""

    values: NDArray[Any]  # [N, channels], NaN where a channel gave nothing
    rate: float
    # In seconds and in order. None: sample i is at i / rate.
    times: FloatArray | None = None
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_layout(self.values.shape, self.values.dtype)
        if not 1e-3 <= self.rate <= 1e6:
            raise InputError(f"the sample rate is {self.rate:g}; give samples a second, such as 50")

    @property
    def seconds(self) -> float:
        return len(self.values) / self.rate if self.times is None else float(self.times[-1]) + 1 / self.rate

    def resampled(self, rate: float, first: int, stop: int) -> tuple[FloatArray, NDArray[np.bool_]]:
        """Samples `first` to `stop` of an even clock -> values [n, channels], and which lie in a dropout [n]

        Samples with one time are averaged, and the ends are held beyond the recording.
        """
        # Several readings for each new sample, so that faster motion does not fold into slower.
        fine = max(round(self.rate / rate), 1)
        at = (np.arange(first * fine, stop * fine) + 0.5) / (rate * fine) - 0.5 / self.rate
        at = at.clip(0, last := self.seconds - 1 / self.rate)
        low, high = at[0] - 2 * self._max_gap_seconds.max(), at[-1] + 2 * self._max_gap_seconds.max()
        times, values = self._samples_between(low, high)
        even, missing = np.zeros((len(self._max_gap_seconds), len(at))), np.zeros(len(at), np.bool_)
        for channel, column in enumerate(values.T):
            known, readings = _average_ties(times[given := np.isfinite(column)], column[given])
            if len(known):
                even[channel] = np.interp(at, known, readings)
            marks = np.concatenate([[low], known, [high]]).clip(max(low, 0), min(high, last))
            if (silent := np.diff(marks) > self._max_gap_seconds[channel]).any():
                missing |= silent[(marks.searchsorted(at, "right") - 1).clip(0, len(silent) - 1)]
        return even.reshape(len(even), -1, fine).mean(axis=2).T, missing.reshape(-1, fine).max(axis=1)

    def _samples_between(self, low: float, high: float) -> tuple[FloatArray, FloatArray]:
        """With one more sample on either side."""
        if self.times is None:
            first, stop = max(math.floor(low * self.rate), 0), min(math.ceil(high * self.rate) + 1, len(self.values))
            return np.arange(first, stop) / self.rate, np.asarray(self.values[first:stop], np.float64)
        first, stop = self.times.searchsorted([low, high])
        part = slice(max(first - 1, 0), stop + 1)
        return np.asarray(self.times[part]), np.asarray(self.values[part], np.float64)

    @cached_property
    def _max_gap_seconds(self) -> FloatArray:
        """For each channel, the longest gap that is no dropout. A slow channel fills only some of the rows."""
        intervals, seen = np.full(self.values.shape[1], np.nan), np.zeros(self.values.shape[1], np.bool_)
        for first in range(0, len(self.values), _AT_ONCE):
            for channel in np.flatnonzero(np.isnan(intervals)):
                filled = np.flatnonzero(np.isfinite(self.values[first : first + _AT_ONCE, channel]))
                seen[channel] |= len(filled) > 0
                intervals[channel] = np.median(np.diff(filled)) if len(filled) > 4 else np.nan
        if not seen.all():
            empty = int(seen.argmin())
            name = repr(self.names[empty][:80]) if self.names else empty + 1
            raise InputError(f"channel {name} has no values; record it, or train without it")
        seconds = np.minimum(np.nan_to_num(intervals, nan=1) / self.rate, max(_SLOWEST_SECONDS, 1 / self.rate))
        return np.maximum(_DROPOUT_INTERVALS * seconds, _DROPOUT_SECONDS)


def _average_ties(times: FloatArray, readings: FloatArray) -> tuple[FloatArray, FloatArray]:
    firsts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    if len(firsts) == len(times):
        return times, readings
    return times[firsts], np.add.reduceat(readings, firsts) / np.diff(firsts, append=len(times))
