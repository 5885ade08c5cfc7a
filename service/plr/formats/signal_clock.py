"""A table's times as people record them -> seconds, in order."""

import logging
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.core.errors import InputError

log = logging.getLogger(__name__)

_UNITS = (1.0, 1e-3, 1e-6, 1e-9)
# Unix times from 2001 to 2096.
_EPOCH = (1e9, 4e9)
_AT_ONCE = 2**20
_MOST_COPIES = 2.5


def on_clock(
    times: FloatArray, rows: NDArray[Any], unit: float | None, expected_rate: float | None, name: str
) -> tuple[FloatArray, NDArray[Any], float]:
    """Changes `times` in place -> the times, the rows in their order, and the samples a second

    A clock that began long before the recording, as the date does, is set to 0 at the first sample.
    """
    backs = repeats = 0
    for first in range(0, len(times), _AT_ONCE):
        backs += int(np.count_nonzero(np.diff(times[first : first + _AT_ONCE + 1]) < 0))
    if backs:
        times, rows = _sorted(times, rows, backs)
        log.warning("%s: its rows are not in order of time, and were sorted.", name)
    for first in range(0, len(times), _AT_ONCE):
        repeats += int(np.count_nonzero(np.diff(times[first : first + _AT_ONCE + 1]) == 0))
    if (distinct := len(times) - repeats) < max(2, len(times) / _MOST_COPIES):
        raise InputError(
            f"its {len(times):,} samples have {distinct:,} different times; it takes two samples or more, each with "
            "its own time in all its digits"
        )
    # The mean step, which jitter does not bias as it does the median, less those across dropouts.
    steps = np.diff(times[:_AT_ONCE])
    steps = steps[steps > 0]
    step = float(steps[steps <= 5 * np.quantile(steps, 0.9, method="lower")].mean())
    unit = unit or _unit(float(np.median(times[:_AT_ONCE])), step, expected_rate)
    if not 0 <= (start := float(times[0])) < times[-1] - start:
        times -= start
    times *= unit
    return times, rows, 1 / (step * unit)


def _unit(typical: float, step: float, expected_rate: float | None) -> float:
    for unit in _UNITS:
        if _EPOCH[0] <= typical * unit <= _EPOCH[1] and 1e-4 <= step * unit <= 3600:
            return unit
    if step < 1 - 1e-9 and not (expected_rate and expected_rate > 500):
        return 1.0
    if expected_rate:
        return min(_UNITS, key=lambda unit: abs(math.log(step * unit * expected_rate)))
    raise InputError(
        f"its times rise by {step:g} a row, in an unknown unit; name the column time_s, time_ms, time_us or time_ns"
    )


def _sorted(times: FloatArray, rows: NDArray[Any], backs: int) -> tuple[FloatArray, NDArray[Any]]:
    """Rows that were sent twice are dropped. Two recordings on one clock would be interleaved, and are refused."""
    order = np.argsort(times, kind="stable")
    times, rows = times[order], rows[order]
    new = np.append(True, (np.diff(times) > 0) | ~np.isclose(rows[1:], rows[:-1], 0, 0, equal_nan=True).all(axis=1))
    if np.count_nonzero(abs(np.diff(order[new])) > 1) > 50 * backs:
        raise InputError("its clock goes back and covers the same time again; put each recording in its own file")
    return times[new], rows[new]
