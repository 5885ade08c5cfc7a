"""A video's latent, encoded where it is first needed, and running a reader of spans on only the parts it needs."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray
from plr.core.progress import check_cancelled, counted
from plr.engine.manifest import CHUNK_ROWS
from plr.engine.network import MOST_SPANS

# A multiple of the networks' own blocks, so that a row is rounded alike whichever others are encoded with it.
TILE_ROWS = 16
# A short video of which this share is needed is encoded whole.
_NEARLY_ALL = 0.8

# A flag for each tile of a video.
Tiles = NDArray[np.bool_]


class Latent:
    """Safe to use from several threads."""

    def __init__(self, rows: int, width: int, reach: int | None, encode: Callable[[list[slice]], FloatArray]) -> None:
        """`encode` takes stretches of the video, laid end to end. A row depends on `reach` others to either side."""
        self._values: FloatArray = np.zeros((rows, width), np.float32)
        self._known = np.zeros(-(-rows // TILE_ROWS), np.bool_)
        self.nbytes, self._reach, self._lock = self._values.nbytes, reach, threading.Lock()
        self._encode: Callable[[list[slice]], FloatArray] | None = encode

    def __len__(self) -> int:
        return len(self._values)

    @property
    def complete(self) -> bool:
        """Whether the features have been let go of."""
        return self._encode is None

    def whole(self) -> FloatArray:
        if not self.complete:
            self.fill(np.ones_like(self._known))
        return self._values

    def tiles(self, spans_rows: FloatArray) -> Tiles:
        """Those that the spans [N, 2] touch."""
        first, stop = self._tile_ranges(spans_rows)
        opened, closed = (np.bincount(ends, minlength=len(self._known) + 1) for ends in (first, stop))
        return (opened - closed).cumsum()[:-1] > 0

    def holds(self, tiles: Tiles, spans_rows: FloatArray) -> NDArray[np.bool_]:
        """Whether each span lies wholly on `tiles`."""
        first, stop = self._tile_ranges(spans_rows)
        gaps = np.concatenate([[0], (~tiles).cumsum()])
        return gaps[first] == gaps[stop]

    def excerpt(self, spans_rows: FloatArray) -> tuple[FloatArray, FloatArray, Tiles]:
        """Rows that include the spans' -> the rows, how far each span has moved up [N, 1], the tiles in them

        A short video keeps its rows' places, so that a span's rounding does not depend on the others.
        """
        self.fill(tiles := self.tiles(spans_rows))
        if len(self) <= CHUNK_ROWS:
            # Copied first, as another thread may finish more of the values meanwhile.
            known = self._known.copy()
            return self._values, np.zeros((len(spans_rows), 1)), known
        left_out = (~tiles).cumsum()[self._tile_ranges(spans_rows)[0]]
        return joined([self._values[rows] for rows in _stretches(tiles)]), TILE_ROWS * left_out[:, None] * 1.0, tiles

    def fill(self, tiles: Tiles) -> None:
        """Encode what `tiles` lack, a chunk at a time."""
        missing = np.flatnonzero(tiles & ~self._known)
        if not len(missing):
            return
        seen = self._around(missing)
        if self._reach is None or (len(self) <= CHUNK_ROWS and seen.mean() >= _NEARLY_ALL):
            chunks: list[IntArray] = [np.arange(len(tiles))]
        else:
            chunks = grouped(missing, (seen.cumsum()[missing] - 1) * TILE_ROWS // CHUNK_ROWS)
        for chunk in counted("encoding", chunks):
            with self._lock:
                if self._encode and len(chunk := chunk[~self._known[chunk]]):
                    self._fill_chunk(chunk, self._encode)
                if self._known.all():
                    self._encode = None

    def _fill_chunk(self, own: IntArray, encode: Callable[[list[slice]], FloatArray]) -> None:
        # Where two stretches meet, only their margins are spoilt.
        seen = self._around(own)
        encoded = encode(_stretches(seen))
        if len(own) == len(seen):
            self._values = encoded
        else:
            wanted = np.zeros_like(seen)
            wanted[own] = True
            for there, here in zip(_stretches(wanted), _stretches(wanted[seen]), strict=True):
                self._values[there] = encoded[here]
        self._known[own] = True

    def _around(self, tiles: IntArray) -> Tiles:
        reach = len(self) if self._reach is None else self._reach
        return self.tiles(tiles[:, None] * TILE_ROWS + np.array([-reach, TILE_ROWS - 1.0 + reach]))

    def _tile_ranges(self, spans_rows: FloatArray) -> tuple[IntArray, IntArray]:
        first, last = (np.nan_to_num(spans_rows) // TILE_ROWS).clip(0, len(self._known) - 1).astype(np.int64).T
        return first, last + 1


def grouped(indices: IntArray, keys: IntArray | FloatArray) -> list[IntArray]:
    """The runs of `indices` whose keys are equal."""
    return np.split(indices, np.flatnonzero(np.diff(keys)) + 1)


def joined(parts: list[FloatArray]) -> FloatArray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _stretches(tiles: Tiles) -> list[slice]:
    """The rows of each run of tiles."""
    edges = np.flatnonzero(np.diff(tiles, prepend=False, append=False)) * TILE_ROWS
    return [slice(first, stop) for first, stop in edges.reshape(-1, 2).tolist()]


def in_batches[Read: tuple[Any, ...]](
    latent: Latent, spans_rows: FloatArray, call: Callable[[FloatArray, FloatArray, IntArray], Read], reach: float
) -> Read:
    """`call` takes rows, spans in them and their indices, and gives columns, the last of which says what each read.

    Spans are guessed to read `reach` lengths beyond their edges. One that went further runs again.
    """
    wanted = widened(spans_rows, reach)
    pending = np.argsort(wanted[:, 0], kind="stable")
    if latent.complete and len(latent) <= CHUNK_ROWS and len(pending) <= MOST_SPANS:
        result, back = call(latent.whole(), _as_float32(spans_rows[pending]), pending), np.argsort(pending)
        return type(result)(*(column[back] for column in result))
    indices, results = [], []
    while len(pending):
        latent.fill(latent.tiles(wanted[pending]))
        again = []
        for own in _batches(pending, wanted[pending], len(latent)):
            check_cancelled()
            values, moved_up, tiles = latent.excerpt(wanted[own])
            result = call(values, _as_float32(spans_rows[own] - moved_up), own)
            # Interpolation also takes the row after.
            good = latent.holds(tiles, result[-1] + moved_up + np.array([0, 1]))
            wanted[own[~good]] = widened(wanted[own[~good]], 0.5)
            # In a short video, a miss depends on what earlier requests encoded. A batch's rounding must not.
            good &= good.all() or len(latent) > CHUNK_ROWS
            indices.append(own[good])
            results.append([column[good] for column in result])
            again.append(own[~good])
        pending = np.concatenate(again)
    back = np.argsort(np.concatenate(indices))
    return type(result)(*(np.concatenate(column)[back] for column in zip(*results, strict=True)))


def widened(spans_rows: FloatArray, lengths: float) -> FloatArray:
    return spans_rows + (lengths * np.diff(spans_rows) + 1) * np.array([-1, 1])


def _as_float32(spans_rows: FloatArray) -> FloatArray:
    """Which can round a very short span to nothing."""
    rounded = spans_rows.astype(np.float32)
    rounded[:, 1] = np.maximum(rounded[:, 1], np.nextafter(rounded[:, 0] + 1e-3, np.inf))
    return rounded


def _batches(indices: IntArray, wanted: FloatArray, rows: int) -> Iterator[IntArray]:
    """Of spans in order of their start. Each batch reads about a chunk at most, which keeps float32 precise."""
    starts, reached = wanted[:, 0].clip(0, rows - 1), np.maximum.accumulate(wanted[:, 1]).clip(0, rows)
    skipped = np.maximum(starts - np.concatenate([[0], reached[:-1] + TILE_ROWS]), 0).cumsum()
    for group in grouped(indices, (starts - skipped).clip(0) // CHUNK_ROWS):
        yield from (group[first : first + MOST_SPANS] for first in range(0, len(group), MOST_SPANS))
