"""A recording becomes a model's features on the right grid, by the right columns, or is refused."""

import json

import numpy as np
import pytest

import plr
import plr_train
from helpers import TINY, spans
from plr.core.annotations import Video
from plr.core.grid import TimeGrid
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder, check_durations
from plr.inputs.kinds import ArrayRecording
from plr.inputs.recording import ModelInput, Recording, Rows
from plr.schemas.base import parse
from plr.schemas.inputs import InputOptions

BRIEFLY = TINY | {"steps": 2, "calibration_folds": 0, "windows": [9], "method": "supervised"}


def grid_of(facts, **options):
    return ArrayRecording(np.ones((58, 1)), parse(InputOptions, options), facts).features(ModelInput()).grid


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stride": 4}, TimeGrid(6, 2 / 24)),
        ({"stride": 4, "window": 16}, TimeGrid(6, 8 / 24)),
        ({"stride": 4, "offset_frames": 0}, TimeGrid(6, 0)),
        ({"stride": 4, "fps": 25}, TimeGrid(6.25, 2 / 25)),
        ({"fit_duration": True}, TimeGrid(5.8, 0.5 / 5.8)),
    ],
)
def test_a_videos_grid_follows_the_options(options, expected):
    assert grid_of(Video(None, duration=10, fps=24), **options) == expected


def test_actionformers_offset_formula():
    grid = grid_of(Video(None, fps=30), stride=4, window=16)

    assert grid.to_rows(np.array([0, 0.26667, 10])) == pytest.approx([-2, 0, 73], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stride": 4, "rate": 3}, "--rate and --stride"),
        ({"stride": 4, "offset": 0}, "--offset and --stride"),
        ({"stride": 4, "fit_duration": True}, "--stride and --fit-duration"),
        ({"stride": 4, "window": 16, "offset_frames": 8}, "--window and --offset-frames"),
        ({"offset_frames": 0}, "--offset-frames needs --stride"),
        ({"stride": 0}, "stride: .* greater than 0"),
        ({"stride": 4, "fps": float("nan")}, "fps: .*not NaN"),
        ({"stride": 4}, "needs its frame rate"),
        ({"fit_duration": True}, "needs its duration"),
    ],
)
def test_options_that_clash_or_lack_something_are_refused(options, cause):
    with pytest.raises(plr.InputError, match=cause):
        grid_of(Video(None), **options)


def test_a_grid_is_not_used_against_the_durations(tmp_path):
    np.save(tmp_path / "a", np.ones((75, 1)))
    facts = {"a": Video(None, duration=10, fps=30)}

    with pytest.raises(plr.InputError, match=r"imply about 7\.5 rows"):
        check_durations(facts, RecordingFolder(tmp_path, InputOptions(stride=8)).arrays(facts, ModelInput())[1])


def test_a_model_remembers_that_each_video_has_its_own_grid(cli, tmp_path):
    rates, labels = {"a": 30, "b": 30, "c": 24}, [{"segment": [2, 5], "label": "jump"}]
    truth, model = tmp_path / "truth.json", tmp_path / "model"
    truth.write_text(json.dumps({name: {"fps": fps, "annotations": labels} for name, fps in rates.items()}))
    for name, fps in rates.items():
        np.save(tmp_path / name, features := np.random.default_rng(0).normal(size=(5 * fps, 3)))
    plr_train.train(truth, tmp_path, model, stride=4, window=16, **BRIEFLY)
    detect = "detect", "--model", model, "--features", tmp_path, "--min-confidence", 0, "--out"

    cli(*detect, tmp_path / "repeated.csv", "--annotations", truth, "--stride", 4, "--window", 16)
    cli(*detect, tmp_path / "remembered.csv", "--annotations", truth)

    assert (tmp_path / "remembered.csv").read_text() == (tmp_path / "repeated.csv").read_text()
    assert "each have their own time grid" in cli(*detect, tmp_path / "unknown.csv").error
    refiner = plr.Refiner.load(model)
    with pytest.raises(plr.InputError, match="each have their own time grid"):
        refiner.detect(features)
    found = refiner.detect(features, rate=6, offset=8 / 24, min_confidence=0).segments
    assert spans(found).tolist() == spans(read_annotations(tmp_path / "repeated.csv")["c"].segments).tolist()


def write_table(path, values, names):
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, values, delimiter=",", header=",".join(names), comments="")


def test_a_tables_columns_are_found_by_name(cli, tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 3))
    write_table(tmp_path / "own" / "a.csv", values, ["hip", "knee", "toe"])
    write_table(tmp_path / "own" / "b.csv", values[:, ::-1], ["Toe", "Knee", "Hip"])
    write_table(tmp_path / "other" / "c.csv", values, ["hip", "knee", "nose"])
    (tmp_path / "labels.csv").write_text("video,start,end,label\na,2,5,jump\nb,2,5,jump")
    plr_train.train(tmp_path / "labels.csv", tmp_path / "own", tmp_path / "model", rate=4, **BRIEFLY)
    detect = "detect", "--model", tmp_path / "model", "--min-confidence", 0, "--out", tmp_path / "found.json"

    cli(*detect, "--features", tmp_path / "own")

    found = read_annotations(tmp_path / "found.json")
    assert found["a"].segments == found["b"].segments != []
    assert "'toe'" in cli(*detect, "--features", tmp_path / "other").error


def test_a_model_without_names_refuses_tables_whose_columns_differ_in_order(cli, demo, video, tmp_path):
    names = [f"f{number}" for number in range(16)]
    write_table(tmp_path / "tables" / "a.csv", video.features, names)
    write_table(tmp_path / "tables" / "b.csv", video.features[:, ::-1], names[::-1])

    ran = cli("detect", "--model", demo.model, "--features", tmp_path / "tables", "--out", tmp_path / "found.csv")

    assert "b.csv: its columns are not those of 'a' in the same order" in ran.error


@pytest.mark.parametrize("option", [["--rate", 8], ["--offset", 1], ["--transposed"], ["--stride", 4]], ids=str)
def test_videos_and_their_features_keep_their_own_times(cli, footage, tmp_path, option):
    (videos := tmp_path / "videos").mkdir()
    (videos / "a.mp4").symlink_to(footage.videos / "clip 0.mp4")
    cli("extract", videos, "--model", footage.model, "--out", tmp_path / "features")

    def error(folder):
        return cli("detect", "--model", footage.model, "--features", folder, *option, "--out", tmp_path / "o.csv").error

    assert f"({option[0]}) is not for video input" in error(videos)
    assert "have their own 5 rows a second" in error(tmp_path / "features")


def test_two_names_for_one_file_are_refused(cli, demo, tmp_path):
    (tmp_path / "in.csv").write_text("video,start,end,label\ntest_01,1,2,stir\ntest_01.avi,1,2,stir")

    ran = cli(
        "refine", tmp_path / "in.csv", "--model", demo.model, "--features", demo.features, "--out", tmp_path / "o.csv"
    )

    assert "both match 'test_01'" in ran.error


def test_a_new_kind_without_a_route_is_handed_out_and_uploaded_as_an_array(tmp_path, monkeypatch):
    class TextRecording(Recording):
        part, endings = "text", (".dat",)

        def read(self, wanted):
            return Rows(np.loadtxt(self.source))

    monkeypatch.setattr("plr.inputs.folder.KINDS", (TextRecording,))
    (tmp_path / "a.dat").write_text("1 2\n3 4\n")
    folder = RecordingFolder(tmp_path)

    arrays, _ = folder.arrays({"a": Video(None)}, ModelInput(2))

    assert np.load(arrays["a"].source).tolist() == [[1, 2], [3, 4]]
    assert not folder.recording("a").is_raw(ModelInput(2))
