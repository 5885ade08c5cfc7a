"""The one place where seconds and feature rows are converted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, as_float32
from plr.core.errors import InputError

MAX_RATE_GAP = 2.0
# So many rows resolve a label well.
ROWS_A_LABEL = 6
# A first row centred within this many rows of zero is taken to describe a window that begins at zero.
_WIDEST_HALF_WINDOW_ROWS = 16


@dataclass(frozen=True)
class TimeGrid:
    """Row i is centred at `offset + i / rate` seconds."""

    rate: float
    offset: float

    def __post_init__(self) -> None:
        if not 1e-6 <= self.rate <= 1e6:
            raise InputError(f"rate is {self.rate}; give feature rows per second, such as 7.5")
        if not abs(self.offset) * self.rate <= 1e13:
            raise InputError(f"offset is {self.offset}; give the time of the first row's centre, in seconds")

    @classmethod
    def at(cls, rate: float, offset: float | None = None) -> "TimeGrid":
        """Without an offset, row i covers `i / rate` to `(i + 1) / rate`."""
        if offset is None:
            offset = 0.5 / rate if rate else 0.0
        return cls(rate, offset)

    def overridden(self, rate: float | None, offset: float | None) -> "TimeGrid":
        """The grid that a caller describes, with this one supplying what they left out."""
        if rate is not None:
            return TimeGrid.at(rate, offset)
        return self if offset is None else TimeGrid(self.rate, offset)

    def to_rows(self, seconds: FloatArray) -> FloatArray:
        return (seconds - self.offset) * self.rate

    def to_seconds(self, rows: FloatArray) -> FloatArray:
        return rows.astype(np.float64) / self.rate + self.offset

    def extent(self, rows: int) -> tuple[float, float]:
        """Where a video of this many rows begins and ends, in seconds."""
        half_row = 0.5 / self.rate
        last_centre = self.offset + (rows - 1) / self.rate
        if 0 <= self.offset * self.rate <= _WIDEST_HALF_WINDOW_ROWS:
            return 0.0, last_centre + max(half_row, self.offset)
        return self.offset - half_row, last_centre + half_row


@dataclass(frozen=True)
class GridRule:
    """Gives each video its own grid, with row i centred at frame `offset_frames + i * stride`.

    Without a stride, the rows divide the video's duration evenly. `fps` overrides each video's frame rate.
    """

    stride: float | None = None
    offset_frames: float = 0.0
    fps: float | None = None
    # False in a model whose videos all came out on one grid, which then also serves a video of which nothing is known.
    required: bool = True

    def grid(self, rows: int, fps: float | None, duration_s: float | None) -> TimeGrid | None:
        if self.stride is None:
            return TimeGrid.at(rows / duration_s) if duration_s and duration_s > 0 else None
        return TimeGrid(fps / self.stride, self.offset_frames / fps) if (fps := self.fps or fps) else None


def resize(features: FloatArray, grid: TimeGrid, rows: int) -> tuple[FloatArray, TimeGrid]:
    """Interpolate linearly to `rows` rows that cover the same stretch of time."""
    if rows == len(features):
        return features, grid
    return interpolate(features, rows), resized_grid(grid, len(features), rows)


def interpolate(features: NDArray[Any], rows: int, part: slice = slice(None)) -> FloatArray:
    """The rows of `resize` as float32, or a `part` of them, for which no other rows of `features` are touched."""
    at = np.clip((np.arange(*part.indices(rows)) + 0.5) * (len(features) / rows) - 0.5, 0, len(features) - 1)
    below = at.astype(np.int64)
    share = (at - below).astype(np.float32)[:, None]
    # Values that are not finite pass through, for the caller to report.
    with np.errstate(invalid="ignore"):
        resized = as_float32(features[below]) * (1 - share)
        resized += as_float32(features[np.minimum(below + 1, len(features) - 1)]) * share
    return resized


def resized_grid(grid: TimeGrid, before: int, after: int) -> TimeGrid:
    """The grid of a video that `resize` takes from `before` rows to `after`."""
    step = before / after
    return TimeGrid(grid.rate / step, grid.offset + (step - 1) / 2 / grid.rate)


def rows_at(rate: float, rows: int, grid: TimeGrid) -> int:
    """How many rows a video on `grid` has once resampled to a model's `rate`."""
    if max(rate / grid.rate, grid.rate / rate) > MAX_RATE_GAP * (1 + 1e-9):
        raise InputError(
            f"the features have {grid.rate:g} rows a second and the model {rate:g}, more than twofold apart; "
            f"check the rate, or extract features at {rate / MAX_RATE_GAP:g} to {rate * MAX_RATE_GAP:g}"
        )
    return max(1, math.floor(rows * rate / grid.rate + 0.5))


def short_label(lengths_s: FloatArray) -> float:
    """The length that nine labels in ten exceed."""
    return float(np.quantile(lengths_s, 0.1))


def rate_for_labels(lengths_s: FloatArray, rates: Sequence[float]) -> float:
    """The lowest of these rising `rates` that resolves the short labels, or else the highest."""
    return next((rate for rate in rates if rate * short_label(lengths_s) >= ROWS_A_LABEL), rates[-1])
