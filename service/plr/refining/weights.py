"""Adaptive weight learning (AWL)."""

import numpy as np

from plr.core.arrays import FloatArray


def awl_weight(mie: FloatArray, progress: float) -> FloatArray:
    """Loss multiplier for labels of entropy `mie` (our reading of PLR eq. 13).

    Doubtful labels weigh less at the start of training (`progress` 0) and more at its end (1).
    """
    return np.exp((2 * progress - 1) * mie)
