import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import TINY
from plr.core.annotations import Segment, Video
from plr.core.errors import BundleError
from plr.engine.bundle import Bundle
from plr.engine.onnx_network import OnnxNetwork
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder
from plr.schemas.inputs import InputOptions
from plr.settings import Compute
from plr_train import load_weights
from plr_train.data.augment import corrupt, draw_view
from plr_train.data.dataset import load_dataset
from plr_train.data.videos import LabelledVideo
from plr_train.export.bundle import export_run
from plr_train.options import Options
from plr_train.stages.loop import train_run
from plr_train.stages.run import Run
from plr_train.stages.schedule import Schedule
from plr_train.stages.trainer import Trainer


@pytest.fixture(scope="module")
def dataset(synthetic):
    videos = list(read_annotations(synthetic.folder / "annotations.json").items())
    return load_dataset(dict(videos[:2]), RecordingFolder(synthetic.features))


@pytest.fixture(scope="module")
def whole_run(dataset, tmp_path_factory):
    return train_run(dataset, Options(**TINY, steps=6), tmp_path_factory.mktemp("runs"), "cpu", quiet)


def quiet(*_):
    pass


@pytest.mark.parametrize(("stage", "step"), [("detector", 4), ("edges", 14), ("detector-without", 4)])
def test_a_stopped_run_resumes_to_the_same_model(dataset, whole_run, tmp_path, monkeypatch, stage, step):
    monkeypatch.setattr("plr_train.stages.trainer._CHECKPOINT_SECONDS", 0)

    def stop(title, done, *_):
        if title.startswith(stage) and done == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_run(dataset, whole_run.config.options, tmp_path, "cpu", stop)
    with pytest.raises(BundleError, match="has not finished"):
        Run.find(tmp_path).result()
    seen = []
    resumed = train_run(dataset, whole_run.config.options, tmp_path, "cpu", lambda *step: seen.append(step[:2]))

    assert ("detector", 1) not in seen
    assert (("edges", 1) in seen) == (stage == "detector")
    assert resumed.result() == whole_run.result()
    for part in ("detector", "edges"):
        torch.testing.assert_close(resumed.load(part), whole_run.load(part), rtol=0, atol=0)


def test_another_seed_is_another_run(dataset, whole_run):
    options = whole_run.config.options.model_copy(update={"seed": 1})

    other = train_run(dataset, options, whole_run.folder.parent, "cpu", quiet)

    assert other.folder != whole_run.folder
    assert not torch.equal(
        *(run.load("detector")["average.detector.class_out.conv.weight"] for run in (other, whole_run))
    )
    with pytest.raises(BundleError, match="several runs"):
        Run.find(whole_run.folder.parent)


def test_a_run_is_found_by_its_content_whatever_its_name_and_the_order_of_its_fields(dataset, whole_run, tmp_path):
    folder = shutil.copytree(whole_run.folder, tmp_path / "named otherwise")
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()), sort_keys=True))
    (folder / "result.json").unlink()
    stages = set()

    resumed = train_run(dataset, whole_run.config.options, tmp_path, "cpu", lambda stage, *_: stages.add(stage))

    assert (resumed.folder, resumed.result()) == (folder, whole_run.result())
    assert not stages & {"detector", "edges"}


def test_the_torch_weights_of_a_model_are_those_of_the_run_that_it_was_made_from(dataset, whole_run, tmp_path):
    runs = shutil.copytree(whole_run.folder, tmp_path / "runs" / "first").parent
    other = train_run(dataset, whole_run.config.options.model_copy(update={"seed": 2}), runs, "cpu", quiet)
    export_run(Run.find(runs / "first"), tmp_path)
    rows = dataset.videos[0].read()
    served = OnnxNetwork(Bundle.read(tmp_path), Compute()).encode(rows)

    def difference(folder):
        latent = load_weights(folder).encoder(torch.from_numpy(rows)[None], torch.ones(1, len(rows), 1))
        return abs(latent[0].detach().numpy() - served).max()

    assert difference(str(tmp_path)) == difference(runs / "first") < 1e-3 < 0.1 < difference(other.folder)
    other.unfinish()
    with pytest.raises(BundleError, match="has not finished"):
        load_weights(other.folder)


def test_a_damaged_checkpoint_is_refused(whole_run, tmp_path):
    run = Run.find(shutil.copytree(whole_run.folder, tmp_path / "run"))
    path = run.folder / "detector.safetensors"
    content = path.read_bytes()

    for damaged in (content[:-9], content[:-9] + b"scrambled"):
        path.write_bytes(damaged)
        with pytest.raises(BundleError, match="damaged"):
            run.load("detector")


def test_the_papers_refiner_learns_to_tighten_rough_labels(synthetic, tmp_path):
    dataset = load_dataset(read_annotations(synthetic.folder / "annotations.json"), RecordingFolder(synthetic.features))
    options = Options(**TINY, steps=150, method="paper", learning_rate=5e-3, windows=(9, 9))

    rough = train_run(dataset, options, tmp_path, "cpu", quiet).result().report.edges[-1]

    assert rough.tiou_after > rough.tiou_before + 0.05


def test_videos_without_segments_one_row_and_one_class_train(tmp_path):
    for name, rows in (("empty", 30), ("tiny", 1)):
        np.save(tmp_path / name, np.ones((rows, 3)))
    dataset = load_dataset(
        {"empty": Video([]), "tiny": Video([Segment(0, 1, "a")])}, RecordingFolder(tmp_path, InputOptions(rate=1))
    )
    trainer = Trainer(dataset, Schedule.plan(dataset, Options(**TINY, batch_size=1)), torch.device("cpu"))

    assert np.isfinite([trainer.advance() for _ in range(4)]).all()


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        ("train_00,1,5,a", [], "give --rate"),
        ("train_00,1,5,a\nabsent,1,5,a", ["--rate", 4], "no feature file for 'absent'"),
        ("train_00,1,5,", ["--rate", 4], "no label"),
        ("train_00,5,5,a", ["--rate", 4], "video 'train_00': segment 1: it ends at 5 s"),
        ("train_00,500,600,a", ["--rate", 4], "wholly outside"),
        ("train_00,,,", ["--rate", 4], "no labelled segments"),
        ("train_00,1,5,a", ["--preset", "huge"], "no preset 'huge'"),
        ("train_00,1,5,a", ["--set", "filters=2"], "filters would have no effect, as it is for --detector windows"),
        ("train_00,1,5,a", ["--set", "stpes=5"], "stpes: there is no such field"),
    ],
)
def test_bad_training_input_is_named_before_any_work(cli, synthetic, tmp_path, rows, arguments, cause):
    (tmp_path / "labels.csv").write_text(f"video,start,end,label\n{rows}")

    error = cli(
        "train", tmp_path / "labels.csv", "--features", synthetic.features, "--out", tmp_path / "model", *arguments
    ).error

    assert cause in error
    assert not (tmp_path / "model").exists()


def test_a_rate_that_contradicts_the_durations_is_refused(cli, synthetic, tmp_path):
    error = cli(
        "train", synthetic.folder / "annotations.json", "--features", synthetic.features, "--out", tmp_path, "--rate", 2
    ).error

    assert "imply about 4 rows a second" in error


@given(st.integers(0, 10_000), st.sampled_from(["small", "activitynet"]))
def test_labels_follow_the_features_through_crop_and_scaling(tmp_path_factory, seed, preset):
    path = tmp_path_factory.getbasetemp() / "clock.npy"
    np.save(path, np.arange(300.0)[:, None])
    video = LabelledVideo("clock", path, 300, np.array([[100.0, 140.0]]), np.array([0]))

    view = draw_view(video, Options.preset(preset, crop_rows=192), np.random.default_rng(seed))

    clock = view.features[:, 0]
    expected = np.clip([100, 140], clock[0], clock[-1])
    assert np.interp(view.spans[0], np.arange(len(clock)), clock) == pytest.approx(expected, abs=0.3)


def test_a_tenth_of_the_rows_is_masked():
    torch.manual_seed(0)

    blank = (corrupt(torch.ones(1, 10_000, 4), Options.preset("thumos14")) == 0).all(dim=2)

    assert blank.float().mean().item() == pytest.approx(0.1, abs=0.01)


def test_the_schedule_by_hand(dataset):
    schedule = Schedule.plan(
        replace(dataset, videos=dataset.videos * 10), Options.preset("thumos14", ema=0.999)
    )  # 20 videos, 40 epochs, batches of 2

    assert (schedule.steps, schedule.edge_steps) == (400, 300)
    assert sorted(index for step in range(10, 20) for index in schedule.batch(step)[0]) == list(range(20))
    assert [schedule.learning_rate(step) for step in (0, 99, 250, 400)] == pytest.approx([1e-6, 1e-4, 5e-5, 0])
    assert [schedule.ema_decay(step) for step in (0, 90, 10**5)] == pytest.approx([0.1, 0.91, 0.999])


def test_a_stray_segment_among_hundreds_is_left_out_with_a_warning(synthetic, caplog):
    labels = {"train_00": Video([Segment(1, 2, "a")] * 300 + [Segment(900, 901, "b")])}

    dataset = load_dataset(labels, RecordingFolder(synthetic.features, InputOptions(rate=4)))

    assert dataset.classes == ["a"]
    assert "Left out: video 'train_00': segment 301" in caplog.text
