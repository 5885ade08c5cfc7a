from contextlib import suppress
from tempfile import TemporaryFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import lying_npy, npy
from plr import InputError
from plr.inputs.folder import FeatureFolder
from plr.inputs.npy import map_npy, open_npy

ARRAY = np.arange(12).reshape(4, 3)


def uploaded(data):
    with TemporaryFile() as file:
        file.write(data)
        return map_npy(file)


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", "<i4"])
@pytest.mark.parametrize("order", "CF")
def test_any_numeric_array_reads_back(tmp_path, dtype, order):
    data = npy(ARRAY.astype(dtype, order=order))
    (tmp_path / "a.npy").write_bytes(data)

    assert uploaded(data).tolist() == open_npy(tmp_path / "a.npy").tolist() == ARRAY.tolist()


@pytest.mark.parametrize("data", [lying_npy((10**9, 10**3)), lying_npy((1, 3)), lying_npy((-4, -4)), npy(ARRAY)[:-1]])
def test_a_header_is_not_believed(data):
    with pytest.raises(InputError, match=r"promises|shape"):
        uploaded(data)


@given(st.integers(0, 127), st.binary(min_size=1, max_size=3))
def test_a_damaged_header_raises_nothing_but_an_input_error(at, junk):
    data = bytearray(npy(ARRAY))
    data[at : at + len(junk)] = junk

    with suppress(InputError):
        assert uploaded(data).nbytes == ARRAY.nbytes


def test_ids_cannot_reach_outside_the_folder(tmp_path):
    (tmp_path / "features").mkdir()
    for name in ("outside.npy", "features/a.npy", "features/._a.npy"):
        np.save(tmp_path / name, ARRAY)
    folder = FeatureFolder(tmp_path / "features")

    assert folder.names == ["a"]
    with pytest.raises(InputError, match="no feature file"):
        folder.paths(["../outside"])
