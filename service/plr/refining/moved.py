"""The refiner's result, and how much each of its segments should weigh as a label."""

from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray, IntArray


class Moved(NamedTuple):
    """The refiner's result for N segments, in seconds and before calibration."""

    given: FloatArray
    spans: FloatArray
    std: FloatArray
    labels: IntArray
    predicted: IntArray
    confidence_logits: FloatArray
    mie: FloatArray

    def take(self, indices: IntArray | slice) -> "Moved":
        return Moved._make(column[indices] for column in self)


def awl_weight(mie: FloatArray, progress: float) -> FloatArray:
    """Adaptive weight learning (AWL): the loss multiplier for labels of entropy `mie` (our reading of PLR eq. 13).

    Doubtful labels weigh less at the start of training (`progress` 0) and more at its end (1).
    """
    return np.exp((2 * progress - 1) * mie)
