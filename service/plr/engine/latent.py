"""A video's latent, of which each part is encoded when it is first needed."""

import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray
from plr.core.progress import counted
from plr.engine.manifest import CHUNK_ROWS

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
        self._reach, self._lock = reach, threading.Lock()
        self._encode: Callable[[list[slice]], FloatArray] | None = encode

    @classmethod
    def of(cls, values: FloatArray) -> "Latent":
        latent = cls(len(values), values.shape[1], None, lambda _: values)
        latent.whole()
        return latent

    def __len__(self) -> int:
        return len(self._values)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    @property
    def complete(self) -> bool:
        """Whether the features have been let go of."""
        return self._encode is None

    def whole(self) -> FloatArray:
        self.fill(np.ones_like(self._known))
        return self._values

    def tiles(self, spans: FloatArray) -> Tiles:
        """Those that spans [N, 2], in rows, touch."""
        first, stop = self._tile_ranges(spans)
        opened, closed = (np.bincount(ends, minlength=len(self._known) + 1) for ends in (first, stop))
        return (opened - closed).cumsum()[:-1] > 0

    def holds(self, tiles: Tiles, spans: FloatArray) -> NDArray[np.bool_]:
        """Whether each span lies wholly on `tiles`."""
        first, stop = self._tile_ranges(spans)
        gaps = np.concatenate([[0], (~tiles).cumsum()])
        return gaps[first] == gaps[stop]

    def excerpt(self, spans: FloatArray) -> tuple[FloatArray, FloatArray, Tiles]:
        """Rows that include those of `spans` -> the rows, how far each span has moved up [N, 1], the tiles in them

        A short video keeps its rows' places, so that a span's rounding does not depend on the others.
        """
        self.fill(tiles := self.tiles(spans))
        if len(self) <= CHUNK_ROWS:
            known = self._known.copy()
            return self._values, np.zeros((len(spans), 1)), known
        left_out = (~tiles).cumsum()[self._tile_ranges(spans)[0]]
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

    def _tile_ranges(self, spans: FloatArray) -> tuple[IntArray, IntArray]:
        first, last = (np.nan_to_num(spans) // TILE_ROWS).clip(0, len(self._known) - 1).astype(np.int64).T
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
