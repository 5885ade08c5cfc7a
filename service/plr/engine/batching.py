"""Running the refiner on any number of spans, with only the latent that they read."""

from collections.abc import Callable, Iterator

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.progress import check_cancelled
from plr.engine.latent import TILE_ROWS, Latent, grouped
from plr.engine.manifest import CHUNK_ROWS
from plr.engine.network import MOST_SPANS, Refined

# Takes a latent, spans on it, and their indices among all the spans.
_Refine = Callable[[FloatArray, FloatArray, IntArray], Refined]


def refine_in_batches(refine: _Refine, latent: Latent, spans: FloatArray, tolerance: float) -> Refined:
    """How far a span reads is guessed. The refiner says what it did read, and one that went further runs again."""
    wanted = _widened(spans, 0.7 + 2 * tolerance)
    pending = np.argsort(wanted[:, 0], kind="stable")
    indices, results = [], []
    while len(pending):
        latent.fill(latent.tiles(wanted[pending]))
        again = []
        for own in _batches(pending, wanted[pending], len(latent)):
            check_cancelled()
            values, moved_up, tiles = latent.excerpt(wanted[own])
            rows = (spans[own] - moved_up).astype(np.float32)
            # float32 can round a very short span to nothing.
            rows[:, 1] = np.maximum(rows[:, 1], np.nextafter(rows[:, 0] + 1e-3, np.inf))
            refined = refine(values, rows, own)
            # Interpolation also takes the row after.
            good = latent.holds(tiles, refined.read + moved_up + np.array([0, 1]))
            wanted[own[~good]] = _widened(wanted[own[~good]], 0.5)
            # In a short video, a miss depends on what earlier requests encoded. A batch's rounding must not.
            good &= good.all() or len(latent) > CHUNK_ROWS
            indices.append(own[good])
            results.append([column[good] for column in refined])
            again.append(own[~good])
        pending = np.concatenate(again)
    back = np.argsort(np.concatenate(indices))
    return Refined(*(np.concatenate(column)[back] for column in zip(*results, strict=True)))


def _widened(spans: FloatArray, lengths: float) -> FloatArray:
    return spans + (lengths * np.diff(spans) + 1) * np.array([-1, 1])


def _batches(indices: IntArray, wanted: FloatArray, rows: int) -> Iterator[IntArray]:
    """Of spans in order of their start. Each batch reads about a chunk at most, which keeps float32 precise."""
    starts, reached = wanted[:, 0].clip(0, rows - 1), np.maximum.accumulate(wanted[:, 1]).clip(0, rows)
    skipped = np.maximum(starts - np.concatenate([[0], reached[:-1] + TILE_ROWS]), 0).cumsum()
    for group in grouped(indices, (starts - skipped).clip(0) // CHUNK_ROWS):
        yield from (group[first : first + MOST_SPANS] for first in range(0, len(group), MOST_SPANS))
