"""Feature arrays in files: .npy, .npz, HDF5 and CSV."""

import array
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from plr.core.arrays import FloatArray, as_array, check_layout
from plr.core.errors import InputError, errors_about, quoted
from plr.core.tables import NO_VALUE, Table, as_text, find_table
from plr.core.values import is_number

# NumPy itself refuses a header of more than 10,000 bytes.
_HEADER_BYTES = 16_384
ARCHIVES = (".npz", ".h5", ".hdf5")
_USUAL_KEYS = ("features", "feats", "feature", "feat", "data")
_NOT_FEATURES = re.compile(r"(?i)(t|times?|timestamp|seconds?|frame\w*|index|id|video|label|unnamed:)([ _(].*)?")
# An archived array may expand to this many bytes, or to this many times the size of its file.
_EXPANDED_BYTES, _EXPANSION = 128 * 10**6, 100
DAMAGED = (OSError, ValueError, KeyError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error)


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


def write_npy_parts(file: IO[bytes], parts: Iterable[FloatArray]) -> None:
    """Rows of float32, as they come. NumPy leaves room in a header for any number of them."""
    rows = 0
    for part in parts:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows + len(part), part.shape[1])}
        if not file.tell():
            npy.write_array_header_1_0(file, header)
        file.write(part.astype("<f4", copy=False).tobytes())
        rows += len(part)
    file.seek(0)
    npy.write_array_header_1_0(file, header)
    file.flush()


@contextmanager
def _open_archive(path: Path) -> Iterator[Any]:
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield archive
        else:
            import h5py

            with h5py.File(path, "r") as archive:
                yield archive
    except InputError:
        raise
    except DAMAGED as error:
        raise InputError(f"it cannot be read as {path.suffix} ({error}); save plain arrays in it again") from None


def _names(archive: Any) -> list[str]:
    if isinstance(archive, zipfile.ZipFile):
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return list(archive)


def names_in(path: Path) -> list[str]:
    """The videos of an archive that holds them all."""
    with _open_archive(path) as archive:
        return sorted(_names(archive))


def read_archived(path: Path, name: str | None = None) -> NDArray[Any]:
    """The array called `name`, or the only one. Nothing is expanded before its header has been checked."""
    with _open_archive(path) as archive:
        if isinstance(archive, zipfile.ZipFile):
            name = name or _choose({key: len(_npz_header(archive, key)[0]) == 2 for key in _names(archive)})
            _check_size(path, *_npz_header(archive, name))
            with archive.open(f"{name}.npy") as member:
                return np.lib.format.read_array(member)
        node = archive if name is None else h5_member(archive, name)
        while not hasattr(node, "shape"):
            members = {key: h5_member(node, key) for key in node}
            # A group has no shape, and may hold the array.
            node = members[_choose({key: len(getattr(one, "shape", "..") or ()) == 2 for key, one in members.items()})]
            if node.name.count("/") > 20:
                raise ValueError("its groups hold each other")
        _check_size(path, node.shape or (), node.dtype, node.chunks)
        return np.asarray(node)


def _choose(is_table: dict[str, bool]) -> str:
    tables = [key for key in is_table if is_table[key]]
    if len(chosen := [key for key in tables if key in _USUAL_KEYS] or tables) != 1:
        held = quoted(is_table) or "nothing"
        raise InputError(f'it holds {held}; keep one 2-dimensional array, or name it "features"')
    return chosen[0]


def _npz_header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    # Python expands the other methods without a limit, however little is read.
    if archive.getinfo(f"{name}.npy").compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is not compressed as NumPy does it")
    with archive.open(f"{name}.npy") as member:
        return read_header(member)[:2]


def h5_member(group: Any, key: str) -> Any:
    if not hasattr(group.get(key, getlink=True), "filename"):
        node = group[key]
        if node.file == group.file and not (getattr(node, "external", None) or getattr(node, "is_virtual", False)):
            return node
    raise InputError(f"{quoted([key])} is kept in another file; save the array itself in this one")


def _check_size(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], chunk: tuple[int, ...] | None = None) -> None:
    check_layout(shape, dtype)
    check_expansion(path.stat().st_size, shape, dtype, chunk, advice="save it as .npy")


def check_expansion(
    file_bytes: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    chunk: tuple[int, ...] | None = None,
    *,
    expansion: int = _EXPANSION,
    advice: str = "save it without compression, or as CSV",
) -> None:
    """HDF5 expands a whole `chunk` of values, which may be larger than the array."""
    limit = max(_EXPANDED_BYTES, expansion * file_bytes)
    if (size := max(math.prod(shape), math.prod(chunk or ())) * dtype.itemsize) > limit:
        raise InputError(
            f"its array of shape {list(shape)} would expand to {size // 10**6:,} MB, and the limit for a file of "
            f"this size is {limit // 10**6:,} MB; {advice}"
        )


def read_feature_table(file: IO[bytes]) -> tuple[NDArray[Any], tuple[str, ...]]:
    """-> a row of values for each line, and the columns' names if it gives any. pandas' index is dropped."""
    with as_text(file) as text:
        # This finds the first line of values, or pandas' 0,1,2.
        table = find_table(text, lambda cells: any(is_number(cell) or cell in NO_VALUE[1:] for cell in cells))
        if table is None:
            raise InputError("it has no numbers; write a row of them for each row of features")
        count = _count_cells(table.header)
        named = [cells for cells in table.above if len(cells) >= count and all(cells[1:count])]
        if len(named) > 1 and count > 1:
            raise InputError("it has several header rows; keep one, with a name for each column")
        numbered = not named and _numbers_the_columns(table, count)
        header = table.above[-1] if table.above and not numbered else table.header
        count, first = _count_cells(header), int(not header[0] and bool(numbered or table.above))
        if others := [cell for cell in header if _NOT_FEATURES.fullmatch(cell)]:
            raise InputError(f"the column {quoted(others)} is not a feature; remove it, and give the rate with --rate")
        marks = table.decimal_marks(cell for _, cells in table.rows(with_header=True) for cell in cells)
        values = array.array("f")
        for line, cells in table.rows(with_header=not numbered):
            try:
                if len(cells) < count or any(cells[count:]):
                    raise ValueError(f"it has {len(cells)} cells, not {count}")
                values.extend([float(marks.with_point(cell)) for cell in cells[first:count]])
            except ValueError as error:
                fix = "" if isinstance(error, InputError) else "; give the same count of plain numbers on every line"
                raise InputError(f"line {line}: {error!s:.200}{fix}") from None
    names = () if header is table.header else tuple(header[first:count])
    return np.frombuffer(values, np.float32).reshape(-1, count - first), names


def _count_cells(cells: list[str]) -> int:
    # Some programs close each line with a delimiter.
    return max(index for index, cell in enumerate(cells, 1) if cell)


def _numbers_the_columns(table: Table, count: int) -> bool:
    """Whether the first line is the header 0,1,2 that pandas writes, and not a row that has those values."""
    cells = table.header[:count]
    if count < 2 or cells not in ([*map(str, range(count))], ["", *map(str, range(count - 1))]):
        return False
    # No wide row of measurements counts upward by chance.
    if not cells[0] or count > 8:
        return True
    columns = list(zip(*(row[:count] for _, row in islice(table.rows(), 1000)), strict=False))
    whole = all(any(cell.lstrip("-").isdecimal() for cell in column) for column in columns)
    if whole and count == 2:
        return False
    # A program that writes 1.0 would not have written the first line's 1.
    if not whole and (count > 2 or any(re.search(r"[.,]0+$", cell) for column in columns for cell in column)):
        return True
    raise InputError(
        f"line {table.header_line} may be values or the numbers of the columns; begin with a header of names, "
        "such as f0,f1, in its place or above it"
    )
