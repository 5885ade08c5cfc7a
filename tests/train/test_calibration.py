import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plr
from helpers import TINY, spans, write_annotations
from plr.core.annotations import Video
from plr.core.segments import tiou
from plr.engine.manifest import Logistic
from plr.formats.files import read_annotations
from plr_train.data.videos import LabelledVideo, make_folds
from plr_train.stages.calibration import fit_logistic


@pytest.fixture
def train(cli, synthetic, tmp_path):
    def train(videos, features, **changes):
        write_annotations(tmp_path / "labels.csv", videos)
        settings = [f"--set={name}={value}" for name, value in (TINY | {"steps": 5} | changes).items()]
        result = cli(
            "train", tmp_path / "labels.csv", "--features", features, "--rate", 4, "--out", tmp_path / "m", *settings
        )
        assert result.error is None
        return result, plr.Refiner.load(tmp_path / "m")

    return train


@pytest.fixture
def labels(synthetic):
    return read_annotations(synthetic.folder / "annotations.json")


def test_the_report_is_served_and_holds_for_new_videos(http, refiner, video):
    report = http.get("/model").json()["report"]
    exact, _, rough = report["edges"]

    refined = refiner.refine(video.features, video.candidates, tolerance=0.15).segments

    assert report["moves_edges"]
    assert exact["tiou_after"] == 1
    assert rough["tiou_after"] > rough["tiou_before"] + 0.1
    assert report["confidence"]["calibration_error"] < 0.05
    stds = np.array([(s.start_std, s.end_std) for s in refined])
    assert (abs(spans(refined) - spans(video.truth)) < 1.64 * stds).mean() > 0.7


def test_worthless_features_are_not_used_and_training_says_so(train, labels, synthetic, video, tmp_path):
    four = {name: labels[name] for name in list(labels)[:4]}
    rng = np.random.default_rng(0)
    noise = shutil.copytree(synthetic.features, tmp_path / "noise")
    for path in noise.iterdir():
        np.save(path, rng.standard_normal(np.load(path).shape))

    result, refiner = train(four, noise, edge_steps=60)

    refined = refiner.refine(video.features, video.candidates, tolerance=0.15).segments
    assert "as plr does with no model" in result.notes
    assert not refiner.info.report.moves_edges
    before, after = (tiou(spans(s), spans(video.truth)).mean() for s in ([s.original for s in refined], refined))
    assert after > before


def test_one_long_recording_is_enough_to_calibrate_on(train, labels, synthetic):
    _, refiner = train({"train_00": labels["train_00"]}, synthetic.features)

    assert refiner.info.report.segments == len(labels["train_00"].segments)


def test_one_segment_gives_a_model_that_says_it_is_uncalibrated(train, labels, synthetic, video):
    result, refiner = train(
        {"train_00": Video(labels["train_00"].segments[:1]), "train_01": Video([])}, synthetic.features
    )

    assert "not calibrated" in result.notes
    assert not refiner.info.report.moves_edges
    assert tiou(spans(refiner.refine(video.features, [(1, 5)]).segments), np.array([1, 5])) > 0.6


@given(
    st.lists(st.lists(st.integers(0, 2), max_size=4), min_size=2, max_size=9).filter(lambda v: sum(map(bool, v)) > 1)
)
def test_folds_are_whole_videos_and_each_has_segments(classes):
    videos = [
        LabelledVideo(str(i), Path(), 9, np.tile([0, 1], (len(c), 1)), np.array(c, int)) for i, c in enumerate(classes)
    ]

    folds = make_folds(videos, 3)

    assert sorted(video.name for fold in folds for video in fold) == [video.name for video in videos]
    assert len(folds) == min(4, sum(map(bool, classes)))
    assert all(any(len(video.labels) for video in fold) for fold in folds)


def videos_from(truth, count):
    rng = np.random.default_rng(0)
    supports = rng.normal(0, 2, (count, 40, 2))
    return [(confidence_logits, rng.random(40) < truth(confidence_logits)) for confidence_logits in supports]


START = Logistic(weights=(0.25, 0.25), bias=0)


def test_many_videos_give_the_true_weights():
    fitted = fit_logistic(videos_from(Logistic(weights=(1, -0.5), bias=-1), 1000), START)

    assert [*fitted.weights, fitted.bias] == pytest.approx([1, -0.5, -1], abs=0.06)


def test_two_contrary_videos_cannot_turn_confidence_upside_down():
    fitted = fit_logistic(videos_from(Logistic(weights=(-3, -3), bias=0), 2), START)

    assert min(fitted.weights) > 0
