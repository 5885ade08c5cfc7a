"""What the method is for, on 50 Salads with four labelled videos. The runs are short, so the margins are wide."""

import json

import numpy as np
import pytest

from plr.core.annotations import Segment, Video, in_subset, spans_of
from plr.core.segments import tiou
from plr.engine.pipeline import Pipeline
from plr.formats.files import read_annotations
from plr.inputs.folder import RecordingFolder
from plr.metrics.refinement import roughen
from plr.metrics.scores import score_detections
from plr.schemas.inputs import InputOptions
from plr_train import load_weights
from plr_train.data.dataset import load_dataset
from plr_train.model import TorchNetwork
from plr_train.options import Options
from plr_train.stages.loop import train_run

SHORT = {"width": 32, "steps": 200, "student_steps": 300, "edge_steps": 100, "calibration_folds": 0}


@pytest.fixture(scope="module")
def salads(real_data, tmp_path_factory):
    """The test videos' true segments, and those videos as each method's model encodes them."""
    folder, runs = real_data / "salads", tmp_path_factory.mktemp("runs")
    videos, splits = read_annotations(folder / "annotations.json"), json.loads((folder / "splits.json").read_text())
    labelled = {name: videos[name] for name in splits["labelled"]["10"][0]}
    others = {name: Video(None) for name in in_subset(videos, "train") if name not in labelled}
    truth, encoded = in_subset(videos, "test"), {}
    for method, unlabelled in (("supervised", None), ("plr", others)):
        recordings = RecordingFolder(folder / "features", InputOptions(rate=splits["feature_rate"]))
        dataset = load_dataset(labelled, recordings, unlabelled=unlabelled)
        run = train_run(dataset, Options.preset("small", method=method, **SHORT), runs, "cpu", lambda *_: None)
        pipeline = Pipeline(TorchNetwork(load_weights(run.folder)), run.result())
        features = {name: np.load(folder / "features" / f"{name}.npy") for name in truth}
        encoded[method] = {name: pipeline.encode(rows, dataset.grid) for name, rows in features.items()}
    return truth, encoded


def detections(video):
    spans, labels, scores = (column.tolist() for column in video.pipeline.detections(video))
    classes = video.pipeline.spec.classes
    return Video(
        [Segment(*span, classes[label], score) for span, label, score in zip(spans, labels, scores, strict=True)]
    )


def test_the_student_beats_supervised_training_of_as_many_steps(salads):
    """Three seeds gave it 13 to 20 points more mAP."""
    truth, encoded = salads

    supervised, student = (
        score_detections(truth, {name: detections(video) for name, video in encoded[method].items()}, [0.3, 0.5, 0.7])
        for method in ("supervised", "plr")
    )

    assert student.average_map > supervised.average_map + 0.05


@pytest.mark.parametrize(("error", "floor"), [(0.2, 0.8), (0.0, 0.99)])
def test_refining_keeps_a_floor(salads, error, floor):
    """An error of 0.2 lengths on each edge leaves a mean tIoU of 0.74."""
    truth, encoded = salads
    rng, overlaps = np.random.default_rng(0), []

    for name, video in encoded["plr"].items():
        spec, true = video.pipeline.spec, spans_of(truth[name].segments)
        labels = np.array([spec.classes.index(segment.label) for segment in truth[name].segments])
        rough = roughen(true, rng.normal(0, error, true.shape), video.extent)
        moved = video.pipeline.move(video, rough, labels, "auto")
        overlaps += tiou(moved.spans, true).tolist()

    assert np.mean(overlaps) > floor
