import io
import tracemalloc
import zipfile
from contextlib import suppress
from tempfile import TemporaryFile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import lying_npy, npy
from plr import InputError
from plr.core.tables import find_columns
from plr.inputs.arrays import map_npy, open_npy, read_archived, read_feature_table
from plr.inputs.folder import RecordingFolder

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
    folder = RecordingFolder(tmp_path / "features")

    assert folder.names == ["a"]
    with pytest.raises(InputError, match="no feature file"):
        folder.recording("../outside")


def table(content):
    values, names = read_feature_table(io.BytesIO(content.encode()))
    return values.tolist(), names


@pytest.mark.parametrize(
    ("content", "rows", "names"),
    [
        ("0,1\n1,0\n0,1", [[0, 1], [1, 0], [0, 1]], ()),
        ("0,1\n0.5,2\n3,0.25", [[0, 1], [0.5, 2], [3, 0.25]], ()),
        ("0,1\n0.5,2.0", [[0.5, 2]], ()),
        ("0,1,2\n0.5,1.5,2.5", [[0.5, 1.5, 2.5]], ()),
        (",0,1\n0,3,4", [[3, 4]], ()),
        ("a,b\n0,1\n0.5,1.5", [[0, 1], [0.5, 1.5]], ("a", "b")),
        ("My features\n\n,a,b,\n0,3,4,", [[3, 4]], ("a", "b")),
        ('a,b\n"1,250","0,5"', [[1.25, 0.5]], ("a", "b")),
        ("1,250;2\n3;4", [[1.25, 2], [3, 4]], ()),
    ],
)
def test_a_feature_table_keeps_every_row_and_gives_its_names(content, rows, names):
    assert table(content) == (rows, names)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0,1\n0.5,0.25", "line 1 may be values or the numbers of the columns"),
        ("0,1,2\n3,4,5", "line 1 may be values"),
        ('a,b\n"1,250",2', "line 2: '1,250' may be a decimal"),
        ('a,b\n0.5,2\n"-1,250",2', "line 3: '-1,250' may be a decimal"),
        ("NA,NA\n1,2", "line 1"),
        ("nose,nose\nx,y\n1,2", "several header rows"),
        ("a,b\n", "no numbers"),
        pytest.param("a,b\n1,2\n" + '"1\n",' * 300_000, "over 1,000,000 characters", id="an endless row"),
    ],
)
def test_an_unclear_feature_table_is_refused(content, cause):
    with pytest.raises(InputError, match=cause):
        table(content)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_feature_table_takes_a_small_multiple_of_its_size():
    file = io.BytesIO(content := b"12.5,13.5,14.5,15.5\n" * 50_000)

    assert peak_bytes(lambda: read_feature_table(file)) < 3 * len(content)


def test_columns_are_found_by_name_and_spelling_counts_only_to_tell_them_apart():
    assert find_columns(["Acc Y", "note", "acc-x"], ["acc_x", "acc_y"]) == [2, 0]
    assert find_columns(["x", "X", "f1.1", "f11"], ["f11", "X", "f1.1", "x"]) == [3, 1, 2, 0]
    for header, names, cause in [("xy", "xz", "no column 'z'"), ("xxy", "xy", "two columns"), ("xy", "xX", "no col")]:
        with pytest.raises(InputError, match=cause):
            find_columns(header, names)


def test_an_unused_member_of_an_archive_is_not_expanded(tmp_path):
    np.savez_compressed(tmp_path / "a", features=ARRAY, frames=np.zeros((2000, 5000), np.uint8))

    assert peak_bytes(lambda: read_archived(tmp_path / "a.npz")) < 10**6
    assert read_archived(tmp_path / "a.npz").tolist() == ARRAY.tolist()


@pytest.mark.parametrize("ending", ["npz", "h5"])
@pytest.mark.parametrize(
    ("shape", "cause"),
    [((30_000_000, 16), "1,920 MB, and the limit for a file of this size is 128 MB"), ((2, 10**8), "800 MB")],
)
def test_an_archive_is_refused_on_the_word_of_its_header(tmp_path, ending, shape, cause):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("features", shape, "f4", chunks=True)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as file:
        file.writestr("features.npy", lying_npy(shape))

    with pytest.raises(InputError, match=cause):
        read_archived(tmp_path / f"a.{ending}")


def test_an_archived_signal_may_have_more_samples_than_features_have_rows(tmp_path):
    np.savez_compressed(tmp_path / "a", np.zeros((2_000_001, 1), np.int8))

    assert read_archived(tmp_path / "a.npz").shape == (2_000_001, 1)


@pytest.mark.parametrize("name", ["link", "soft", "stored", "virtual"])
def test_hdf5_does_not_reach_into_other_files(tmp_path, name):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["x"] = ARRAY
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"], file["soft"] = h5py.ExternalLink(other, "x"), h5py.SoftLink("/link")
        file.create_dataset("stored", (4, 3), "u1", external=[(other, 0, 12)])
        layout = h5py.VirtualLayout((4, 3), "i8")
        layout[:] = h5py.VirtualSource(other, "x", (4, 3))
        file.create_virtual_dataset("virtual", layout)

    with pytest.raises(InputError, match="kept in another file"):
        read_archived(tmp_path / "a.h5", name)
