import json
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

from helpers import run_plr, spans
from plr import Refiner
from plr.cli.label_files import parse_thresholds
from plr.engine.bundle import Bundle
from plr.engine.manifest import CHUNK_ROWS, ModelSpec
from plr.engine.onnx_network import OnnxNetwork
from plr.formats.files import read_annotations


@pytest.fixture
def run(cli, demo):
    return lambda *arguments: cli(*arguments, "--model", demo.model, "--features", demo.features)


@pytest.mark.parametrize("name", ["out.json", "new/out.csv"])
def test_refine_keeps_order_and_other_columns(run, refiner, video, tmp_path, name):
    candidates = video.candidates[::-1]
    rows = [f"test_01.mp4,{c['start']},{c['end']},{c['label']},n{i}" for i, c in enumerate(candidates)]
    (tmp_path / "in.csv").write_text("\n".join(["video,start,end,label,note", *rows, "test_02,,,,"]))

    assert run("refine", tmp_path / "in.csv", "--out", tmp_path / name, "--tolerance", 0.2).error is None

    written = read_annotations(tmp_path / name)
    segments = written["test_01.mp4"].segments
    assert (
        spans(segments).tolist() == spans(refiner.refine(video.features, candidates, tolerance=0.2).segments).tolist()
    )
    assert [s.extra["note"] for s in segments] == [f"n{i}" for i in range(len(rows))]
    assert [float(s.extra["original_start"]) for s in segments] == [c["start"] for c in candidates]
    assert written["test_02"].segments == []


def test_detect_then_evaluate(run, cli, demo, tmp_path):
    (tmp_path / "ids.txt").write_text("".join(f"test_0{i}\n" for i in range(4)))
    found = tmp_path / "found.json"
    run("detect", "--videos", tmp_path / "ids.txt", "--out", found, "--min-confidence", 0)

    report = json.loads(cli("evaluate", demo.folder / "annotations.json", found, "--json").out)
    table = cli("evaluate", demo.folder / "annotations.json", found).out

    assert (report["subset"], report["videos"]) == ("test", 4)
    assert report["average_map"] > 90
    assert f"average mAP {report['average_map']:.2f}" in table
    assert all(word in table for word in ("subset test", "stir", "0.7"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("nowhere,1,2,stir", "no feature file for 'nowhere'"),
        ("test_01,2,2,stir", "video 'test_01': it ends at 2 s"),
        ("test_01,900,950,stir", "wholly outside"),
        ("test_01,1,2,\x1b[2Jboil", r"unknown label '\x1b[2Jboil'"),
    ],
)
def test_a_failure_is_one_line_and_leaves_the_old_output(demo, tmp_path, row, cause):
    (tmp_path / "in.csv").write_text(f"video,start,end,label\n{row}")
    (tmp_path / "out.json").write_text("earlier")

    result = run_plr(
        "refine", "in.csv", "--model", demo.model, "--features", demo.features, "--out", "out.json", cwd=tmp_path
    )

    (line,) = result.stderr.splitlines()
    assert (result.returncode, line[:7]) == (1, "error: ")
    assert cause in line
    assert (tmp_path / "out.json").read_text() == "earlier"


def test_refine_never_overwrites_its_input(run, demo):
    assert "overwrite" in run("refine", demo.folder / "rough.json", "--out", demo.folder / "rough.json").error


def test_a_bad_feature_file_is_named(cli, demo, tmp_path):
    np.save(tmp_path / "sideways.npy", np.zeros((16, 50)))

    error = cli("detect", "--model", demo.model, "--features", tmp_path, "--out", tmp_path / "out.json").error

    assert "sideways.npy" in error
    assert "transposed" in error


def test_a_busy_port_and_a_bad_setting_are_named(cli, demo, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in cli("serve", "--model", demo.model, "--port", taken.getsockname()[1]).error
    monkeypatch.setenv("PLR_DEVICE", "tpu")
    assert "PLR_DEVICE is 'tpu'" in cli("serve", "--model", demo.model).error


def test_the_demo_keeps_out_of_a_folder_with_other_files(cli, tmp_path):
    (tmp_path / "annotations.json").write_text("mine")

    assert "other files" in cli("demo", "--out", tmp_path).error
    assert (tmp_path / "annotations.json").read_text() == "mine"


def test_a_missing_extra_gives_its_install_command(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from plr.cli.main import main; main()"

    result = subprocess.run([sys.executable, "-c", script, "export", "x", "--out", "y"], capture_output=True, text=True)

    assert "pip install 'plr-service[train]'" in result.stderr.splitlines()[0]


def test_threshold_ranges_include_their_end():
    assert parse_thresholds("0.5:0.95:0.05") == [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]
    assert parse_thresholds("0.5,0.75") == [0.5, 0.75]


@pytest.mark.parametrize("text", ["0", "50", "0.7:0.3:0.1", "0.3:0.7:0", "0.3:0.7", "nan"])
def test_bad_thresholds_are_refused(cli, text):
    assert "--tiou" in cli("evaluate", "a.json", "b.json", "--tiou", text).error


def test_refining_twice_keeps_the_first_edges_and_the_users_own_fields(run, tmp_path):
    (tmp_path / "0.csv").write_text("video,start,end,label,weight\ntest_00,8,18.8,chop,70kg")

    run("refine", tmp_path / "0.csv", "--out", tmp_path / "1.csv")
    run("refine", tmp_path / "1.csv", "--out", tmp_path / "2.csv")

    (segment,) = read_annotations(tmp_path / "2.csv")["test_00"].segments
    assert [segment.extra[f"original_{key}"] for key in ("start", "end", "weight")] == ["8.0", "18.8", "70kg"]


@pytest.fixture(scope="module")
def other_model(demo, tmp_path_factory):
    """The demo's networks, with other training ids."""
    bundle, folder = Bundle.read(demo.model), tmp_path_factory.mktemp("other")
    fields = {name: getattr(bundle.manifest, name) for name in ModelSpec.model_fields}
    ids = {"training_ids": ("secret",), "unlabelled_ids": ("v_test_00.mp4",)}
    Bundle.of(ModelSpec(**fields | ids), bundle.graphs).write(folder)
    return folder


@pytest.mark.parametrize("suffix", [".json", ".csv", ".tsv"])
def test_evaluate_warns_about_the_training_videos_of_the_last_model(run, cli, demo, other_model, tmp_path, suffix):
    (tmp_path / "ids.txt").write_text("train_03\ntest_00")
    found, again = tmp_path / f"found{suffix}", tmp_path / f"again{suffix}"

    def notes(path, subset):
        return cli("evaluate", demo.folder / "annotations.json", path, "--subset", subset).notes

    # With no segments left, the mark has only the video to travel with.
    run("detect", "--videos", tmp_path / "ids.txt", "--out", found, "--min-confidence", 1)
    cli("refine", found, "--model", other_model, "--features", demo.features, "--out", again)

    assert "trained on 1 of the 16 scored videos, with their labels" in notes(found, "train")
    assert "trained on 1 of the 4 scored videos, as unlabelled videos" in notes(again, "test")
    assert "trained on" not in notes(found, "test") + notes(again, "train")
    assert "train_04" not in found.read_text()
    assert "secret" not in again.read_text()


def test_a_models_description_holds_no_training_ids(other_model):
    described = Refiner.load(other_model).info.model_dump_json()

    assert "secret" not in described
    assert "test_00" not in described


def test_detect_and_refine_give_each_video_its_own_grid(run, refiner, demo, tmp_path):
    facts = {"test_01": {"subset": "Mine", "fps": 12}, "test_02": {"subset": "Mine", "fps": 16}, "test_03": {}}
    (tmp_path / "facts.json").write_text(json.dumps(facts))
    grid = ["--annotations", tmp_path / "facts.json", "--stride", 4, "--window", 16]

    run("detect", *grid, "--subset", "mine", "--out", tmp_path / "found.json")
    run("refine", tmp_path / "found.json", *grid, "--out", tmp_path / "refined.json")

    found, refined = (read_annotations(tmp_path / name) for name in ("found.json", "refined.json"))
    assert list(found) == ["test_01", "test_02"]
    for name in found:
        segments, fps = found[name].segments, facts[name]["fps"]
        encoded = refiner.encode(np.load(demo.features / f"{name}.npy"), rate=fps / 4, offset=8 / fps)
        again = refiner.refine(encoded, [(s.start, s.end, s.label) for s in segments])
        assert spans(segments).tolist() == spans(refiner.detect(encoded).segments).tolist()
        assert spans(refined[name].segments).tolist() == spans(again.segments).tolist()
    lacking = run("detect", *grid, "--out", tmp_path / "all.json").error
    assert all(part in lacking for part in ("test_00.npy: --stride needs its frame rate", "also unusable: 'test_03'"))
    assert "overwrite" in run("detect", *grid, "--out", tmp_path / "facts.json").error
    assert "--annotations" in run("detect", "--subset", "mine", "--out", tmp_path / "all.json").error


def test_ctrl_c_stops_a_long_video_at_its_next_chunk(cli, demo, tmp_path, monkeypatch):
    np.save(tmp_path / "long.npy", np.zeros((20 * CHUNK_ROWS, 16), np.float16))
    encode, chunks, main_thread = OnnxNetwork.encode, [], threading.get_ident()

    def interrupted(self, features):
        chunks.append(len(features))
        if len(chunks) == 2:
            signal.pthread_kill(main_thread, signal.SIGINT)
        return encode(self, features)

    monkeypatch.setattr(OnnxNetwork, "encode", interrupted)
    ran = cli("detect", "--model", demo.model, "--features", tmp_path, "--out", tmp_path / "found.csv")

    assert (ran.error, (tmp_path / "found.csv").exists()) == (130, False)
    assert len(chunks) < 10


@pytest.mark.parametrize("change", ["out=x", "runs=1", "rate=4"])
def test_set_does_not_reach_the_commands_own_options(cli, change):
    assert "--set is for the options of a preset" in cli("train", "a", "--features=f", "--out=m", "--set", change).error


def test_annotations_of_other_videos_are_refused(run, tmp_path):
    (tmp_path / "facts.json").write_text('{"elsewhere": {"fps": 30}}')

    assert (
        "describes none of"
        in run("detect", "--annotations", tmp_path / "facts.json", "--out", tmp_path / "o.csv").error
    )
