"""Array types, and what counts as a usable feature array."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plr.core.errors import InputError

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]

# Coordinates are float32 inside the models, which resolves an eighth of a row at this length.
MAX_ROWS = 2_000_000
_ROWS_AT_ONCE = 4096


def check_layout(shape: tuple[int, ...], dtype: np.dtype[Any], width: int | None = None) -> None:
    """Refuse anything but a numeric [rows, width] array, without looking at its values."""
    if dtype.kind not in "fiub":
        kind = "Python objects" if dtype.hasobject else f"values of type {dtype}"
        raise InputError(f"the features hold {kind}; give a plain float16, float32 or float64 array")
    wanted = f"[rows, {width or 'width'}]"
    if shape[:1] == (0,):
        raise InputError(f"the features have no rows; give an array of shape {wanted} with at least one row")
    if len(shape) != 2 or min(shape) < 1:
        raise InputError(f"the features have shape {list(shape)}; give a 2-dimensional array, {wanted}")
    if width is not None and shape[1] != width:
        transposed = f"the array looks transposed, so give it as {wanted}"
        fix = transposed if shape[0] == width else "use the feature extractor that the model was trained with"
        raise InputError(f"the features have width {shape[1]} but the model takes width {width}; {fix}")
    # Without a width it may be a signal, whose samples are many more.
    if width is not None and shape[0] > MAX_ROWS:
        raise InputError(f"the features have {shape[0]:,} rows; the limit is {MAX_ROWS:,}, so split them")


def as_array(features: ArrayLike) -> NDArray[Any]:
    try:
        # One long text among a list's numbers would make every value that long.
        return np.asarray(features, float if isinstance(features, list) else None)
    except (ValueError, TypeError, OverflowError):
        raise InputError(
            "the feature rows differ in length, or hold more than numbers; give rows of one width"
        ) from None


def as_float32(array: NDArray[Any]) -> FloatArray:
    """C-ordered. What is beyond float32's range becomes infinite."""
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, dtype=np.float32)


def is_finite(array: FloatArray) -> bool:
    # min and max pass NaN on and need no second array.
    return bool(np.isfinite(array.min()) and np.isfinite(array.max()))


def as_features(features: ArrayLike, first_row: int = 0) -> FloatArray:
    """Checked features as a C-ordered float32 array, copied only where they were not that already."""
    array = as_array(features)
    check_layout(array.shape, array.dtype)
    if not is_finite(array := as_float32(array)):
        row, column = divmod(int(np.isfinite(array).argmin()), array.shape[1])
        raise InputError(
            f"the features hold NaN or infinity, first at row {first_row + row}, column {column}; "
            "replace such values with finite ones in float32's range"
        )
    return array


def check_values(array: NDArray[Any]) -> None:
    """What `as_features` checks, with no copy of more than a few rows."""
    for first in range(0, len(array), _ROWS_AT_ONCE):
        as_features(array[first : first + _ROWS_AT_ONCE], first_row=first)


def logit(chance: FloatArray) -> FloatArray:
    """Finite, even for a chance of 0 or 1."""
    chance = chance.astype(np.float64).clip(1e-9, 1 - 1e-6)
    return np.log(chance / (1 - chance))
