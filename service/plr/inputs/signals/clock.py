"""A table's times as people record them -> seconds, in order."""

import logging
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.core.errors import InputError
from plr.core.values import LARGEST

log = logging.getLogger(__name__)

_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
# Unix times from 2001 to 2096.
_EPOCH = (1e9, 4e9)
_AT_ONCE = 2**20
_MOST_COPIES = 2.5
# A clock that starts within this many seconds after 0 is the recording's own.
_NEAR_ZERO = 60
# Samples that arrive together: at least this many packets, at most this many seconds apart.
_FEWEST_PACKETS, _PACKET_SECONDS = 8, 1.5
# The times, the rows in their order, and the samples a second.
Timed = tuple[FloatArray, NDArray[Any], float]


def mend_clock(
    times: FloatArray, rows: NDArray[Any], unit: float | None, expected_rate: float | None, name: str
) -> Timed:
    """Changes `times` in place."""
    if not -LARGEST < times.min() <= times.max() < LARGEST:
        raise InputError(f"it has a time beyond {LARGEST:g}; correct it")
    if steps_back := _count_steps(times, np.less):
        times, rows = _sort_by_time(times, rows, steps_back)
        log.warning("%s: its rows are not in order of time, and were sorted.", name)
    steps, typical = np.diff(times[:_AT_ONCE]), float(np.median(times[:_AT_ONCE]))
    if packets := _find_packets(steps):
        step, period = packets
        if period * (unit or _infer_unit(typical, step, expected_rate)) <= _PACKET_SECONDS:
            steps = np.diff((times := _spread_packets(times, step))[:_AT_ONCE])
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
    parts = (np.diff(times[first : first + _AT_ONCE + 1]) for first in range(0, len(times), _AT_ONCE))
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
