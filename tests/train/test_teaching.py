import csv
import json
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import plr
from helpers import TINY, spans
from plr.core.annotations import Video, spans_of
from plr.core.errors import InputError
from plr.core.segments import class_overlaps
from plr.engine.pipeline import Pipeline
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder
from plr_train.data.dataset import load_dataset
from plr_train.model import Model, TorchNetwork
from plr_train.options import Options
from plr_train.stages.loop import plan_run, train_run
from plr_train.stages.run import Run, load_parts
from plr_train.stages.schedule import Schedule
from plr_train.stages.teacher import Teacher
from plr_train.stages.trainer import Trainer

CPU = torch.device("cpu")
# Two levels, and untrained scores above the threshold, so that a few steps have pseudo-labels to learn from.
SHORT = TINY | {"windows": (9, 9), "steps": 6, "edge_steps": 2, "rounds": 2, "threshold": 0.005, "awl": "paper"}


def quiet(*_):
    pass


@pytest.fixture(scope="module")
def truth(synthetic):
    return read_annotations(synthetic.folder / "annotations.json")


@pytest.fixture(scope="module")
def dataset(synthetic, truth):
    videos = list(truth.items())
    others = {name: Video(None) for name, _ in videos[-3:]}
    return load_dataset(dict(videos[:2]), RecordingFolder(synthetic.features), unlabelled=others)


@pytest.fixture(scope="module")
def whole_run(dataset, tmp_path_factory):
    return train_run(dataset, Options(**SHORT), tmp_path_factory.mktemp("runs"), "cpu", quiet)


@pytest.fixture(scope="module")
def trained(demo):
    """The demo's model, to which the unlabelled videos of `dataset` are new."""
    run = Run.find(demo.model)
    return run.result(), *load_parts(run)


def label(dataset, trained, progress=0.0, **options):
    spec, learner, edges = trained
    return Teacher(dataset, Options(**options), spec, edges).label(learner, [0, 1, 2], progress)


def test_the_teacher_makes_the_labels_that_the_service_does(dataset, trained, refiner):
    labels = label(dataset, trained, 0.25, awl="paper")

    own = labels.take((labels.videos == 1) & (labels.logits > 0))
    served = refiner.detect(dataset.unlabelled[1].read(), min_confidence=0.5, progress=0.25).segments
    own = own.take(np.argsort(-own.logits))
    assert len(served) > 4
    assert dataset.grid.to_seconds(own.spans) == pytest.approx(spans(served), abs=0.02)
    assert own.weights == pytest.approx([segment.weight for segment in served], abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"plsr": False}, {"method": "mean-teacher"}], ids=str)
def test_pseudo_labels_are_mostly_right(dataset, trained, truth, options):
    labels = label(dataset, trained, **options)

    own, true = labels.take((labels.videos == 0) & (labels.weights > 0)), truth[dataset.unlabelled[0].name].segments
    names = [dataset.classes[index] for index in own.labels]
    overlaps = class_overlaps(dataset.grid.to_seconds(own.spans), names, spans_of(true), [s.label for s in true])
    assert (overlaps.max(axis=0) > 0.5).mean() > 0.6
    assert (overlaps.max(axis=1) > 0.5).mean() > 0.5


def share_found(dataset, learner, spec):
    """Of the true segments of a labelled video, among the detector's best 20. BMN's are named by the region head."""
    new, pipeline = dataset.videos[0], Pipeline(TorchNetwork(Model(learner, None)), spec)
    encoded = pipeline.encode(new.read(), spec.grid)
    found, labels, _ = (column[:20] for column in pipeline.detections(encoded))
    labels = pipeline.move(encoded, found, labels, 0).labels
    return (class_overlaps(spec.grid.to_rows(found), labels, new.spans, new.labels).max(axis=0) > 0.5).mean()


@pytest.mark.parametrize("changes", [{}, {"resize_rows": 300}], ids=str)
def test_pseudo_labels_alone_teach_a_student(dataset, trained, changes):
    spec, learner, edges = trained
    options = Options(**TINY | changes, windows=(9,) * 4, student_steps=70, rounds=1, learning_rate=0.01)
    schedule = replace(Schedule.plan_student(dataset, options), share=1.0)
    spec = spec.model_copy(update=changes)
    student = Trainer(dataset, schedule, CPU, Teacher(dataset, options, spec, edges, fixed=learner))

    while student.step < schedule.steps:
        student.advance()

    assert share_found(dataset, student.average, spec) >= 0.6


def test_bmn_learns_from_a_teacher_that_chooses_by_rank(dataset, tmp_path):
    """The teacher is a BMN too. The student starts from nothing, and never sees a given label."""
    sizes = {"width": 32, "durations": 16, "crop_rows": 128, "steps": 100, "learning_rate": 0.01}
    options = Options.preset("small", detector="bmn", refiner="paper", plsr=False, rounds=1, **sizes)
    config = plan_run(dataset, options, tmp_path)[0].config
    options, spec = config.options, config.spec
    first = Trainer(dataset, Schedule.plan(dataset, options), CPU)
    schedule = replace(Schedule.plan_student(dataset, options), share=1.0, steps=200)
    student = Trainer(dataset, schedule, CPU, Teacher(dataset, options, spec, None, fixed=first.average))
    before = share_found(dataset, student.average, spec)

    for trainer in (first, student):
        while trainer.step < trainer.schedule.steps:
            trainer.advance()

    assert 0 < np.count_nonzero(student.pseudo_labels.weights) < len(student.pseudo_labels.weights)
    assert share_found(dataset, student.average, spec) > before + 0.25


def test_awl_favours_sure_labels_first_and_may_stop_at_zero(dataset, trained):
    first, last, levelled, off = (
        label(dataset, trained, progress, awl=awl, threshold=0.2).weights
        for awl, progress in (("paper", 0), ("paper", 1), ("to-zero", 1), ("off", 0))
    )

    assert (first < 1).all()
    assert last == pytest.approx(1 / first, rel=1e-5)
    assert set(levelled) == set(off) == {1}


@pytest.mark.parametrize("step", [3, 5])
def test_a_stopped_student_resumes_to_the_same_model_and_log(dataset, whole_run, tmp_path, monkeypatch, step):
    """Between two rounds of labels, and within one."""
    monkeypatch.setattr("plr_train.stages.trainer._CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("plr_train.stages.trainer.time", SimpleNamespace(monotonic=lambda: 0))

    def stop(*at):
        if at[:2] == ("student", step):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_run(dataset, Options(**SHORT), tmp_path, "cpu", stop)
    seen = []
    resumed = train_run(dataset, Options(**SHORT), tmp_path, "cpu", lambda *at: seen.append(at[:2]))

    assert min(done for stage, done in seen if stage == "student") == step + 1
    assert resumed.result() == whole_run.result()
    torch.testing.assert_close(resumed.load("student"), whole_run.load("student"), rtol=0, atol=0)
    assert (resumed.folder / "metrics.csv").read_text() == (whole_run.folder / "metrics.csv").read_text()


def test_a_run_logs_each_step_and_draws_its_curves(whole_run):
    rows = list(csv.DictReader((whole_run.folder / "metrics.csv").read_text().splitlines()))

    assert [(row["stage"], int(row["step"])) for row in rows] == [
        (stage, step) for stage in ("detector", "student") for step in range(1, 7)
    ]
    assert [float(row["pseudo_labels"]) > 0 for row in rows] == [False] * 6 + [True] * 6
    assert float(rows[6]["mean_weight"]) < 1 < float(rows[-1]["mean_weight"])
    assert (whole_run.folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_another_student_starts_from_the_first_stage_of_the_run_beside_it(dataset, whole_run, tmp_path):
    runs = shutil.copytree(whole_run.folder.parent, tmp_path / "runs")
    options, stages = Options(**SHORT | {"votes": 0, "calibration_folds": 0}), set()

    beside = train_run(dataset, options, runs, "cpu", lambda stage, *_: stages.add(stage))
    alone = train_run(dataset, options, tmp_path / "alone", "cpu", quiet)

    assert not stages & {"detector", "edges"}
    torch.testing.assert_close(beside.load("student"), alone.load("student"), rtol=0, atol=0)


def test_other_unlabelled_features_are_another_run(dataset, whole_run, tmp_path):
    run, _ = plan_run(replace(dataset, unlabelled_digest="other"), Options(**SHORT), tmp_path)

    assert run.folder.name != whole_run.folder.name


def test_scrambling_hidden_labels_and_other_subsets_does_not_change_the_model(cli, synthetic, tmp_path):
    document = json.loads((synthetic.folder / "annotations.json").read_text())
    entries, features = list(document["database"].items()), shutil.copytree(synthetic.features, tmp_path / "features")
    for name, entry in entries[5:]:
        entry["subset"] = "test"
        (features / f"{name}.npy").write_text("never opened")
    (tmp_path / "true.json").write_text(json.dumps(document))
    for _, entry in entries[2:]:
        entry["annotations"] = [{"segment": [1, 9], "label": "leak"}, {"segment": [9, 1], "label": "chop"}]
    (tmp_path / "scrambled.json").write_text(json.dumps(document))
    (tmp_path / "ids.txt").write_text("train_00\ntrain_01\n")
    common = ["--labelled", tmp_path / "ids.txt", *(f"--set={k}={json.dumps(v)}" for k, v in SHORT.items())]

    first = cli("train", tmp_path / "true.json", "--features", synthetic.features, "--out", tmp_path / "a", *common)
    cli("train", tmp_path / "scrambled.json", "--features", features, "--out", tmp_path / "b", *common)
    cli("export", tmp_path / "b", "--out", tmp_path / "c")

    a, b, c = (plr.Refiner.load(tmp_path / name) for name in "abc")
    assert "3 whose labels are hidden" in first.notes
    assert a.info == b.info == c.info
    assert (a.info.rate, a.info.offset) == (4, 0.125)
    assert [a.trained_on(name) for name in ("train_00", "train_04", "train_05")] == ["labelled", "unlabelled", None]


def test_supervised_training_never_opens_the_features_of_hidden_videos(cli, synthetic, tmp_path, monkeypatch):
    for path in synthetic.features.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes() if path.stem == "train_00" else b"never opened")
    (tmp_path / "ids.txt").write_text("train_00")
    options = ["--features", tmp_path, "--labelled", tmp_path / "ids.txt", "--out", tmp_path / "model"]
    monkeypatch.setattr("plr_train.stages.loop.train_run", lambda *_: sys.exit("ready to train"))

    supervised, default = (
        cli("train", synthetic.folder / "annotations.json", *options, "--method", name)
        for name in ("supervised", "plr")
    )

    assert supervised.error == "ready to train"
    assert "not an .npy array" in default.error


@pytest.mark.parametrize(("videos", "holdout"), [(2, ["0-first", "0-student"]), (4, ["0-1-2-3-student"])])
def test_calibration_uses_the_final_teacher_only_if_several_videos_show_each_class(
    synthetic, truth, tmp_path, videos, holdout
):
    given, others = dict(list(truth.items())[:videos]), dict.fromkeys(list(truth)[-4:], Video(None))
    dataset, stages = load_dataset(given, RecordingFolder(synthetic.features), unlabelled=others), {}

    train_run(
        dataset, Options(**SHORT | {"steps": 2, "rounds": 1}), tmp_path, "cpu", lambda s, *_: stages.update({s: 0})
    )

    found = [stage.removeprefix("detector-without-fold-") for stage in stages if "without" in stage]
    assert found == holdout


def test_a_loss_that_is_not_finite_names_its_video(dataset, tmp_path):
    good, bad = dataset.videos
    np.save(tmp_path / "bad.npy", np.full_like(bad.read(), np.nan))
    spoilt = replace(dataset, videos=[good, replace(bad, path=tmp_path / "bad.npy")])

    with pytest.raises(InputError, match=f"not finite at step 1, on '{bad.name}';"):
        Trainer(spoilt, Schedule.plan(spoilt, Options(**TINY)), CPU).advance()


@pytest.mark.parametrize(("method", "learns"), [("paper", False), ("plr", True)])
def test_only_plr_trains_the_region_head_on_unlabelled_views(dataset, method, learns):
    options = Options(**TINY, method=method, weight_decay=0)
    trainer = Trainer(dataset, replace(Schedule.plan_student(dataset, options), share=1.0), CPU)
    before = trainer.model.region.out[-1].weight.clone()

    trainer.advance()

    assert torch.equal(before, trainer.model.region.out[-1].weight) != learns


def test_the_papers_values_are_its_methods_defaults(dataset, tmp_path):
    options = Options.preset("thumos14", method="paper")
    few, many = (
        plan_run(replace(dataset, unlabelled=dataset.unlabelled * copies), options, tmp_path)[0].config.options
        for copies in (6, 1)
    )

    assert (options.votes, options.vote_jitter, options.vote_noise, options.threshold) == (4, 0.05, 0.01, 0.2)
    assert (few.ema, many.ema, options.student_ema) == (0.995, 0.999, 0.999)
    schedule = Schedule.plan_student(replace(dataset, unlabelled=dataset.unlabelled * 6), options)
    assert (schedule.batch_size, schedule.round_steps, schedule.steps) == (4, 9, 40 * 9)
    assert [replace(schedule, steps=steps).ema_decay(0) for steps in (400, 8000)] == [0.99, 0.999]


def test_very_many_unlabelled_videos_are_all_seen_and_labelled_more_than_once(dataset):
    many = replace(dataset, unlabelled=dataset.unlabelled * 2000)

    for method in ("plr", "mean-teacher"):
        schedule = Schedule.plan_student(many, Options(method=method))

        rounds = [schedule.round(step) for step in range(0, schedule.steps, schedule.round_steps)]
        assert len(rounds) == 4
        assert len({index for videos in rounds for index in videos}) == 6000


def test_one_long_recording_is_not_labelled_at_every_step(dataset):
    long = replace(dataset, unlabelled=[replace(dataset.unlabelled[0], rows=100_000)])

    assert Schedule.plan_student(long, Options(method="paper")).round_steps > 30


@given(st.integers(1, 9), st.integers(1, 30), st.floats(0.05, 0.95), st.integers(1, 8), st.sampled_from([None, 3]))
def test_every_unlabelled_view_was_labelled_in_its_round(videos, unlabelled, share, batch_size, rounds):
    schedule = Schedule(Options(rounds=rounds), videos, batch_size, 40, True, unlabelled, share)

    batches = [schedule.batch(step) for step in range(40)]

    assert all(len(given) + len(others) == batch_size for given, others in batches)
    assert sum(len(others) for _, others in batches) == pytest.approx(40 * batch_size * share, abs=1)
    for step, (_, others) in enumerate(batches):
        assert set(others) <= set(schedule.round(step - step % schedule.round_steps))
