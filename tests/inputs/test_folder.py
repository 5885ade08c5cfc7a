import h5py
import numpy as np
import pytest

from plr.core.annotations import Video
from plr.core.errors import InputError
from plr.inputs.folder import RecordingFolder
from plr.inputs.recording import ModelInput
from plr.schemas.inputs import InputOptions

ARRAY = np.arange(12).reshape(4, 3) / 8 - 0.25
LINES = [",".join(map(str, row)) for row in ARRAY]


def h5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def text(*lines):
    return lambda folder: (folder / "a.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")


def read(path, **options):
    folder = RecordingFolder(path, InputOptions(**options))
    return np.load(folder.arrays({"a": Video(None)}, ModelInput())[0]["a"].source)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: np.savez_compressed(folder / "a", ARRAY),
        lambda folder: np.savez(folder / "a", feats=ARRAY, times=ARRAY[:, :1], fps=30),
        lambda folder: h5(folder / "a.h5", **{"rgb/c3d": ARRAY}),
        text(*LINES),
        text("f0,f1,f2", *LINES, ""),
        text("0,1,2", *LINES),
        text(",0,1,2", *(f"{index},{line}" for index, line in enumerate(LINES))),
        text("x;y;z", *(line.replace(",", ";").replace(".", ",") for line in LINES)),
    ],
)
def test_each_way_of_storing_an_array_gives_the_same_one(tmp_path, write):
    write(tmp_path)

    assert read(tmp_path).tolist() == ARRAY.tolist()
    assert read(tmp_path, transposed=True).tolist() == ARRAY.T.tolist()


def test_one_archive_may_hold_all_the_videos(tmp_path):
    h5(tmp_path / "all.hdf5", **{"v_a/c3d_features": ARRAY, "v_b": -ARRAY})
    np.savez(tmp_path / "all", a=ARRAY, b=-ARRAY)

    assert read(tmp_path / "all.hdf5").tolist() == read(tmp_path / "all.npz").tolist() == ARRAY.tolist()


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda folder: np.savez(folder / "a", rgb=ARRAY, flow=ARRAY), "it holds 'rgb', 'flow'"),
        (lambda folder: np.savez(folder / "a", np.array([[{}]])), "Python objects"),
        (lambda folder: (folder / "a.h5").write_text("text"), "cannot be read as .h5"),
        (lambda folder: [np.savez(folder / "a", ARRAY), np.save(folder / "a", ARRAY)], "of the same video"),
        (text("time,x,y", *LINES), "does not take signals"),
        (text(*LINES, "1,2"), "line 5: it has 2 cells"),
        (text("1,,2", *LINES), "line 1"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, write, cause):
    write(tmp_path)

    with pytest.raises(InputError, match=cause):
        read(tmp_path)
