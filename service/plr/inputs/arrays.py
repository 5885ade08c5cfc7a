"""Feature arrays in other files than .npy: .npz, HDF5 and CSV."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.errors import InputError, quoted
from plr.core.tables import rows_of
from plr.core.values import is_number
from plr.formats.files import read_text

ARCHIVES, TABLES = (".npz", ".h5", ".hdf5"), (".csv", ".tsv")
_USUAL_KEYS = ("features", "feats", "feature", "feat", "data")
_NOT_FEATURES = re.compile(
    r"(t|times?|timestamp|seconds?|frame\w*|index|id|video|label|unnamed:)([ _(].*)?", re.IGNORECASE
)


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        if path.suffix.lower() == ".npz":
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                yield archive
        else:
            import h5py

            with h5py.File(path, "r") as archive:
                yield archive
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it cannot be read as {path.suffix} ({error}); save plain arrays in it again") from None


def names_in(path: Path) -> list[str]:
    """The videos of an archive that holds them all."""
    with _opened(path) as archive:
        return sorted(archive)


def _only_array(node: Any) -> NDArray[Any]:
    if not isinstance(node, Mapping):
        return np.asarray(node)
    items = dict(node.items())
    tables = [key for key, item in items.items() if isinstance(item, Mapping) or len(getattr(item, "shape", ())) == 2]
    if len(chosen := [key for key in tables if key in _USUAL_KEYS] or tables) != 1:
        raise InputError(f'it holds {quoted(node) or "nothing"}; keep one 2-dimensional array, or name it "features"')
    return _only_array(items[chosen[0]])


def read_archived(path: Path, name: str | None = None) -> NDArray[Any]:
    with _opened(path) as archive:
        return _only_array(archive if name is None else archive[name])


def read_table(path: Path) -> NDArray[Any]:
    """A row of the file for each row of features. A header, and the index column that pandas adds, are dropped."""
    content = read_text(path)
    last = content.rstrip().rpartition("\n")[2]
    delimiter = next((mark for mark in "\t;" if mark in last), ",")
    rows = list(rows_of(content, delimiter))
    if not any(cells[-1] for _, cells in rows):
        rows = [(line, cells[:-1]) for line, cells in rows]
    if not rows:
        raise InputError("it is empty; write a row of numbers for each row of features")
    header, first = rows[0][1], 0
    counts_columns = [cell for cell in header if cell] == [str(n) for n in range(len(header) - (not header[0]))]
    if (counts_columns and len(header) > 1) or not any(map(is_number, header)):
        rows, first = rows[1:], int(not header[0])
        if others := [cell for cell in header if _NOT_FEATURES.fullmatch(cell)]:
            raise InputError(f"the column {quoted(others)} is not a feature; remove it, and give the rate with --rate")
    values = np.empty((len(rows), len(header) - first))
    for index, (line, cells) in enumerate(rows):
        try:
            if len(cells) != len(header):
                raise ValueError(f"it has {len(cells)} cells, not {len(header)}")
            values[index] = [float(cell.replace(",", ".")) for cell in cells[first:]]
        except ValueError as error:
            raise InputError(f"line {line}: {error}; give the same count of plain numbers on every line") from None
    return values
