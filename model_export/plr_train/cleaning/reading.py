"""What networks that have not trained on a recording see in any span of it."""

from functools import cached_property

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.grid import TimeGrid

# A missing action is looked for between peaks of the start and end chances, up to this many peaks apart.
_PEAK, _PEAKS_APART = 0.03, 8
_FLOOR = 0.01


def floored_log(chances: FloatArray) -> FloatArray:
    return np.log(chances + _FLOOR)


class Reading:
    """The row networks' view of one recording. Spans are [N, 2], in seconds."""

    def __init__(self, by_class: FloatArray, sketch: FloatArray, grid: TimeGrid) -> None:
        """by_class [T, C + 1, 3]: the chance of each class, its start and its end. The last is background, or any.

        sketch [T, W]: the features, in few dimensions.
        """
        self.by_class, self._sketch, self.grid = by_class, sketch, grid

    @cached_property
    def _sums(self) -> FloatArray:
        chances = self.by_class[..., 0]
        return np.pad(
            np.stack([chances, floored_log(chances)], axis=2).cumsum(axis=0, dtype=np.float64), [(1, 0), (0, 0), (0, 0)]
        )

    def inside(self, spans: FloatArray, trimmed: float = 0.15) -> tuple[FloatArray, FloatArray]:
        """Each class's mean chance and mean log chance in the middle of the spans, [N, C + 1] each."""
        rows = self.grid.to_rows(spans + np.diff(spans) * np.array([trimmed, -trimmed])).round().astype(np.int64)
        first, last = rows.clip(0, len(self.by_class) - 1).T
        means = (self._sums[last + 1] - self._sums[first]) / (last + 1 - first)[:, None, None]
        return means[..., 0], means[..., 1]

    def around(self, times: FloatArray, reach: FloatArray) -> FloatArray:
        """[N, 9, C + 1, 3]: the rows at even steps to either side of each time."""
        rows = self.grid.to_rows(times[:, None] + reach[:, None] * np.linspace(-1, 1, 9)).round().astype(np.int64)
        return self.by_class[rows.clip(0, len(self.by_class) - 1)]

    def edges(self, spans: FloatArray) -> FloatArray:
        """[N, C + 1, 2]: the log of the highest chance of a start near each start, and of an end near each end."""
        reach = 0.25 * np.diff(spans)[:, 0]
        return floored_log(np.stack([self.around(spans[:, e], reach)[..., 1 + e].max(axis=1) for e in (0, 1)], axis=2))

    def courses(self, spans: FloatArray) -> tuple[FloatArray, FloatArray]:
        """How the features change along each span, as a unit vector [N, steps * W]; and the log of how much [N]."""
        at = self.grid.to_rows(spans[:, :1] + np.diff(spans) * np.linspace(0, 1, 12)).round().astype(np.int64)
        read = self._sketch[at.clip(0, len(self._sketch) - 1)]
        read = read[:, ::2] + read[:, 1::2]
        changes = (read - read.mean(axis=1, keepdims=True)).reshape(len(spans), 6 * self._sketch.shape[1])
        sizes = np.linalg.norm(changes, axis=1) + 0.1
        return changes / sizes[:, None], np.log(sizes)

    def between_peaks(self) -> FloatArray:
        """Spans from a likely start to a likely end."""
        starts, ends = (_peaks(self.by_class[:, -1, side]) for side in (1, 2))
        later = ends.searchsorted(starts, "right")[:, None] + np.arange(_PEAKS_APART)
        which, _ = np.nonzero(exists := later < len(ends))
        return self.grid.to_seconds(np.column_stack([starts[which], ends[later[exists]]]).astype(np.float64))


def _peaks(chances: FloatArray) -> IntArray:
    padded = np.pad(chances, 1)
    return np.flatnonzero((chances > _PEAK) & (chances > padded[:-2]) & (chances >= padded[2:]))
