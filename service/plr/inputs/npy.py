"""Feature arrays in NumPy's .npy format."""

import io
import math
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from plr.core.arrays import as_array, check_layout
from plr.core.errors import InputError, errors_about

# NumPy itself refuses a header of more than 10,000 bytes.
_HEADER_BYTES = 16_384


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any], bool, int]:
    """-> the shape, the type, whether it is in Fortran's order, and the bytes before the values"""
    stream = io.BytesIO(head := file.read(_HEADER_BYTES))
    if head.startswith(b"PK"):
        raise InputError("this is an .npz or other zip archive; give one array, saved with numpy.save")
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    except (ValueError, TypeError, SyntaxError, IndexError, RecursionError, TokenError):
        raise InputError("this is not an .npy array, or its header is damaged; save it with numpy.save") from None
    return tuple(map(int, shape)), dtype, fortran, stream.tell()


def map_npy(file: IO[bytes], width: int | None = None) -> NDArray[Any]:
    """Map a file into memory, once its header agrees with its size. Only the rows that are used get read."""
    file.seek(0)
    shape, dtype, fortran, offset = read_header(file)
    promised, present = math.prod(shape) * dtype.itemsize, file.seek(0, io.SEEK_END) - offset
    if promised != present and not dtype.hasobject:
        raise InputError(
            f"the .npy header promises {promised:,} bytes of data, for shape {list(shape)}, but there are "
            f"{present:,}; the file is cut short or damaged, so save it again"
        )
    check_layout(shape, dtype, width)
    if isinstance(file, io.BytesIO):
        # getvalue shares the buffer, and unlike getbuffer lets the file be closed.
        return np.ndarray(shape, dtype, file.getvalue(), offset, order="F" if fortran else "C")
    return np.memmap(file, dtype, "r", offset, shape, "F" if fortran else "C")


def open_npy(path: Path, width: int | None = None) -> NDArray[Any]:
    with errors_about(path), path.open("rb") as file:
        return map_npy(file, width)


def to_npy(features: ArrayLike) -> bytes:
    array = as_array(features)
    check_layout(array.shape, array.dtype)
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
