"""A recording's rows, and what they say about edges with no model at all."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray, as_float32, check_values
from plr.core.grid import TimeGrid
from plr.engine.latent import Latent, in_batches, joined
from plr.refining.cues import WEIGHTS, untrained_cues
from plr.refining.rough import REACH, EdgeEvidence, Rough, windows_of

# Untrained cues have to be plain to see before they alone show that labels are rough, and never show a habit.
_MISFIT = (0.1, 100.0)
# Bounds the memory of the rows that are read at once.
_VALUES_AT_ONCE = 2**14


@dataclass(frozen=True)
class Opened:
    latent: Latent
    grid: TimeGrid
    extent: tuple[float, float]
    # A video or a signal may go on for a little after its last row.
    end_s: float

    @property
    def nbytes(self) -> int:
        return self.latent.nbytes

    def inside(self, spans_s: FloatArray) -> FloatArray:
        """Cut to the extent. What has nothing left becomes a sliver."""
        start, end = spans_s.clip(*self.extent).T
        return np.column_stack([start, np.maximum(end, np.nextafter(start + 1e-6 / self.grid.rate, np.inf))])

    def kept_inside(self, moved_s: FloatArray, before_s: FloatArray) -> FloatArray:
        """Cut to the extent. A span that was pushed off the end stays where it was."""
        cut_s = moved_s.clip(*self.extent)
        return np.where(cut_s[:, 1:] > cut_s[:, :1], cut_s, before_s)


def open_untrained(array: NDArray[Any], grid: TimeGrid) -> Opened:
    """Its latent is the features themselves."""
    check_values(array)
    # Stretches are told apart by their margins, so the reach cannot be 0.
    latent = Latent(len(array), array.shape[1], 1, lambda parts: joined([as_float32(array[part]) for part in parts]))
    return Opened(latent, grid, extent := grid.extent(len(array)), extent[1] + 0.5 / grid.rate)


class _Cues(NamedTuple):
    curves: FloatArray
    read: FloatArray


def untrained_rough(video: Opened, spans_s: FloatArray, labels: IntArray, usual: FloatArray | None = None) -> Rough:
    """`usual` holds the classes' lengths, if a model lends them."""

    def read(rows: FloatArray, spans_rows: FloatArray, _: IntArray) -> _Cues:
        parts = np.array_split(spans_rows, min(1 + len(spans_rows) * rows.shape[1] // _VALUES_AT_ONCE, len(spans_rows)))
        return _Cues(np.concatenate([untrained_cues(rows, part) @ WEIGHTS for part in parts]), windows_of(spans_rows))

    curves = in_batches(video.latent, video.grid.to_rows(spans_s), read, REACH + 0.05).curves
    usual = np.tile([0, np.inf], (len(spans_s), 1)) if usual is None else usual
    return Rough(spans_s, labels, EdgeEvidence(spans_s, curves, usual, np.tile(_MISFIT, (len(spans_s), 1)), None))
