"""How much refining helped, and whether confidence means what it says."""

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.core.segments import RIGHT_TIOU, tiou
from plr.schemas.models import Change

# A change in tIoU smaller than this is no change.
NOTICEABLE = 0.01
_BINS = 10


def roughen(spans: FloatArray, errors: FloatArray, extent: tuple[float, float]) -> FloatArray:
    """Add `errors` [N, 2], in lengths, within a video. A span that they would all but erase stays as it is."""
    rough = (spans + errors * np.diff(spans)).clip(*extent)
    return np.where(np.diff(rough) > 0.1 * np.diff(spans), rough, spans)


def change_in_tiou(truth: FloatArray, before: FloatArray, after: FloatArray) -> Change:
    """Spans [..., 2] that belong together."""
    old, new = tiou(truth, before), tiou(truth, after)
    return Change(
        tiou_before=float(old.mean()),
        tiou_after=float(new.mean()),
        better=float((new > old + NOTICEABLE).mean()),
        worse=float((new < old - NOTICEABLE).mean()),
    )


def is_right(overlaps: FloatArray) -> NDArray[np.bool_]:
    """From `class_overlaps`: whether each span is near enough to a true one of its class."""
    return overlaps.max(axis=1, initial=0) >= RIGHT_TIOU


def reliability(confidence: FloatArray, right: NDArray[np.bool_]) -> tuple[FloatArray, FloatArray, FloatArray]:
    """For each tenth of the confidence range that is in use: mean confidence, share right, share of all."""
    bins = np.clip((confidence * _BINS).astype(np.int64), 0, _BINS - 1)
    claimed, correct, count = (np.bincount(bins, weights, _BINS) for weights in (confidence, right, None))
    used = count > 0
    return claimed[used] / count[used], correct[used] / count[used], count[used] / max(len(bins), 1)


def calibration_error(confidence: FloatArray, right: NDArray[np.bool_]) -> float:
    """Expected calibration error over ten equal bins."""
    claimed, correct, share = reliability(confidence, right)
    return float(share @ np.abs(claimed - correct))


def auroc(confidence: FloatArray, right: NDArray[np.bool_]) -> float | None:
    """The chance that a right segment outranks a wrong one; None unless there are both."""
    wrong = np.sort(confidence[~right])
    if not (len(wrong) and right.any()):
        return None
    below = wrong.searchsorted(confidence[right], "left") + wrong.searchsorted(confidence[right], "right")
    return float(below.mean() / 2 / len(wrong))
