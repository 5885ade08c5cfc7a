"""Evidence on edges that needs no training: where the features stop being like a segment's middle."""

import numpy as np

from plr.core.arrays import FloatArray
from plr.refining.rough import BINS, OFFSETS

# Each window is read from the outside inwards, so that one rule serves starts and ends.
_INWARDS = np.stack([OFFSETS, 1 - OFFSETS])
_PLACES = np.concatenate([_INWARDS.ravel(), np.linspace(0.25, 0.75, 8)])
# The weights of the two cues, as `benchmarks/cue_weights.py` fits them.
WEIGHTS = (0.22, 0.99)
_SIDE_BINS = 3


def _change_weights() -> FloatArray:
    """[bins, bins]: at each bin, the mean of those just before it less that of those just after."""
    ahead = np.arange(BINS) - np.arange(BINS)[:, None]
    before, after = ((side >= 0) & (side <= _SIDE_BINS) for side in (-ahead, ahead))
    return (before / before.sum(axis=1, keepdims=True) - after / after.sum(axis=1, keepdims=True)).astype(np.float32)


_CHANGE = _change_weights()


def untrained_cues(rows: FloatArray, spans_rows: FloatArray) -> FloatArray:
    """rows [T, W], spans [N, 2] -> [N, 2, BINS, 2], forward in time

    The first cue peaks where the rows before are least like the span's middle and those after most. The second is how
    sharply they change. Neither depends on any feature's unit.
    """
    at = (spans_rows[:, :1] + _PLACES * np.diff(spans_rows)).clip(0, len(rows) - 1)
    below = at.astype(np.int64)
    # Scaled down, so that sums of the largest values do not overflow.
    read = rows[below] / 64
    read += (rows[np.minimum(below + 1, len(rows) - 1)] / 64 - read) * (at - below).astype(np.float32)[..., None]
    read = read[:, : 2 * BINS] - read[:, 2 * BINS :].mean(axis=1, keepdims=True)
    read /= np.maximum(abs(read).max(axis=1, keepdims=True), 1e-30)
    read = (read / (read.std(axis=1, keepdims=True) + 1e-3)).reshape(len(at), 2, BINS, -1)

    unlike, change = (np.sqrt(np.einsum("nebw,nebw->neb", part, part)) for part in (read, _CHANGE @ read))
    usual = unlike.mean(axis=(1, 2), keepdims=True) + 1e-6
    unlike = np.log(unlike / usual + 0.1)
    unlike -= unlike.mean(axis=2, keepdims=True)
    cues = np.stack([unlike.cumsum(axis=2) - unlike / 2, np.log(change / usual + 0.05)], axis=3)
    return np.stack([cues[:, 0], cues[:, 1, ::-1]], axis=1)
