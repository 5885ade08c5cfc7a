"""A sensor's samples: mending their times as people record them, and putting them on an even clock."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, check_layout
from plr.core.errors import InputError
from plr.core.values import LARGEST

log = logging.getLogger(__name__)

# A channel has dropped out once it is silent for this long, and for this many of its usual intervals.
_DROPOUT_SECONDS, _DROPOUT_INTERVALS = 0.25, 5
# The longest usual interval of a channel that is slower than the others.
_SLOWEST_SECONDS = 60.0
_ROWS_AT_ONCE, _TIMES_AT_ONCE = 2**18, 2**20
_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
# Unix times from 2001 to 2096.
_EPOCH = (1e9, 4e9)
_MOST_COPIES = 2.5
# A clock that starts within this many seconds after 0 is the recording's own.
_NEAR_ZERO = 60
# Samples that arrive together: at least this many packets, at most this many seconds apart.
_FEWEST_PACKETS, _PACKET_SECONDS = 8, 1.5
# The times, the rows in their order, and the samples a second.
Timed = tuple[FloatArray, NDArray[Any], float]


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
        first, stop = self.times.searchsorted([low, high]).tolist()
        part = slice(max(first - 1, 0), stop + 1)
        return np.asarray(self.times[part]), np.asarray(self.values[part], np.float64)

    @cached_property
    def _max_gap_seconds(self) -> FloatArray:
        """For each channel, the longest gap that is no dropout. A slow channel fills only some of the rows."""
        intervals, seen = np.full(self.values.shape[1], np.nan), np.zeros(self.values.shape[1], np.bool_)
        for first in range(0, len(self.values), _ROWS_AT_ONCE):
            for channel in np.flatnonzero(np.isnan(intervals)):
                filled = np.flatnonzero(np.isfinite(self.values[first : first + _ROWS_AT_ONCE, channel]))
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


def mend_clock(
    times: FloatArray, rows: NDArray[Any], unit: float | None, expected_rate: float | None, name: str
) -> Timed:
    """Changes `times` in place."""
    if not -LARGEST < times.min() <= times.max() < LARGEST:
        raise InputError(f"it has a time beyond {LARGEST:g}; correct it")
    if steps_back := _count_steps(times, np.less):
        times, rows = _sort_by_time(times, rows, steps_back)
        log.warning("%s: its rows are not in order of time, and were sorted.", name)
    steps, typical = np.diff(times[:_TIMES_AT_ONCE]), float(np.median(times[:_TIMES_AT_ONCE]))
    if packets := _find_packets(steps):
        step, period = packets
        if period * (unit or _infer_unit(typical, step, expected_rate)) <= _PACKET_SECONDS:
            steps = np.diff((times := _spread_packets(times, step))[:_TIMES_AT_ONCE])
            log.warning("%s: its samples are stamped in packets, and were spaced evenly within each.", name)
    if (distinct := len(times) - _count_steps(times, np.equal)) < max(2, len(times) / _MOST_COPIES) or not steps.any():
        raise InputError(
            f"its {len(times):,} samples have {distinct:,} different times; it takes two samples or more, each with "
            "its own time in all its digits"
        )
    step = _mean_step(steps[steps > 0], 0.9)
    unit = unit or _infer_unit(typical, step, expected_rate)
    if not 0 <= (start := float(times[0])) * unit <= _NEAR_ZERO:
        times -= start
        if start < times[-1]:
            log.warning("%s: its clock starts at %g s. Labels and results count from there.", name, start * unit)
    times *= unit
    return times, rows, 1 / (step * unit)


def _count_steps(times: FloatArray, compare: np.ufunc) -> int:
    parts = (np.diff(times[first : first + _TIMES_AT_ONCE + 1]) for first in range(0, len(times), _TIMES_AT_ONCE))
    return sum(int(np.count_nonzero(compare(steps, 0))) for steps in parts)


def _mean_step(steps: FloatArray, usual: float) -> float:
    """Without those far above the `usual` quantile, which cross dropouts. Jitter would bias a median."""
    return float(steps[steps <= 5 * np.quantile(steps, usual, method="lower")].mean())


def _find_packets(steps: FloatArray) -> tuple[float, float] | None:
    """If most samples follow each other far too closely -> their true step, and that of the packets"""
    if len(steps) and np.quantile(steps, 0.6) < (step := _mean_step(steps, 0.997)) / 4:
        between = steps[steps > 2 * step]
        return (step, float(np.median(between))) if len(between) >= _FEWEST_PACKETS else None
    return None


def _spread_packets(times: FloatArray, step: float) -> FloatArray:
    """Each packet's samples are spread up to the next packet, unless one was lost in between."""
    firsts = np.flatnonzero(np.diff(times, prepend=-np.inf) > 2 * step)
    counts = np.diff(firsts, append=len(times))
    spacing = np.diff(times[firsts], append=np.inf) / counts
    usual = np.median(spacing)
    spacing[spacing > 1.75 * usual] = usual
    return times[firsts].repeat(counts) + (np.arange(len(times)) - firsts.repeat(counts)) * spacing.repeat(counts)


def _infer_unit(typical: float, step: float, expected_rate: float | None) -> float:
    if expected_rate:
        return min(_UNITS, key=lambda unit: abs(math.log(step) + math.log(unit * expected_rate)))
    for unit in _UNITS:
        # A clock that counts from the device's start can look like a date, but then not at a sensor's rate.
        if _EPOCH[0] <= typical * unit <= _EPOCH[1] and 1e-4 <= step * unit < 1.5:
            return unit
    if step < 1 - 1e-9:
        return 1.0
    raise InputError(
        f"its times rise by {step:g} a row, in an unknown unit; name the column time_s, time_ms, time_us or time_ns"
    )


def _sort_by_time(times: FloatArray, rows: NDArray[Any], steps_back: int) -> tuple[FloatArray, NDArray[Any]]:
    """Rows that were sent twice are dropped. Two recordings on one clock would be interleaved, and are refused."""
    order = np.argsort(times, kind="stable")
    times, rows = times[order], rows[order]
    new = np.append(True, (np.diff(times) > 0) | ~np.isclose(rows[1:], rows[:-1], 0, 0, equal_nan=True).all(axis=1))
    if np.count_nonzero(abs(np.diff(order[new])) > 1) > 50 * steps_back:
        raise InputError("its clock goes back and covers the same time again; put each recording in its own file")
    return times[new], rows[new]
