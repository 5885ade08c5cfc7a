import json

import pytest

from plr import InputError
from plr.core.annotations import Segment, Video
from plr.metrics.report import pair
from plr.metrics.scores import score_detections

TRUTH = {"v": Video([Segment(0, 10, "a"), Segment(20, 30, "a"), Segment(40, 50, "b")])}


def test_average_precision_by_hand():
    # Ranked: a hit, its duplicate, then a hit at tIoU 0.6.
    found = [Segment(20, 26, "a", 0.7), Segment(0, 10, "a", 0.9), Segment(0, 9, "a", 0.8)]

    scores = score_detections(TRUTH, {"v": Video(found)}, [0.5, 0.7])

    assert scores.ap["a"] == pytest.approx([(1 + 2 / 3) / 2, 1 / 2])
    assert scores.ap["b"].tolist() == [0, 0]


@pytest.mark.parametrize(("predictions", "expected"), [(TRUTH, 1), ({}, 0)])
def test_perfect_and_empty_predictions(predictions, expected):
    scores = score_detections(TRUTH, predictions, [0.5, 1])

    assert scores.average_map == expected


def test_empty_and_repeated_true_segments_count_once_at_most():
    truth = {"v": Video([Segment(0, 10, "a"), Segment(0, 10.0005, "a"), Segment(5, 5, "a")])}

    assert score_detections(truth, {"v": Video([Segment(0, 10, "a")])}, [0.5]).average_map == 1


SPLIT = {"v_a": Video([Segment(0, 1, "x")], "Train"), "v_b": Video([Segment(0, 1, "x")], "Test")}


def test_the_subset_is_the_one_that_the_predictions_belong_to():
    truth, predictions, subset = pair(SPLIT, {"b": Video([])}, None)

    assert (list(truth), list(predictions), subset) == (["v_b"], ["v_b"], "test")


def test_other_subsets_are_left_out_and_unknown_videos_count_as_wrong(caplog):
    _, predictions, _ = pair(SPLIT, SPLIT | {"c": Video([])}, "test")

    assert list(predictions) == ["v_b", "c"]
    assert "count as wrong: 'c'" in caplog.text


@pytest.mark.parametrize(
    ("predictions", "subset", "cause"),
    [
        (SPLIT, None, "--subset"),
        (SPLIT, "val", "no subset 'val'"),
        ({"c": Video([])}, None, "same videos"),
        ({"b": Video([]), "b.mp4": Video([])}, None, "'b', 'b.mp4' are both for the true video 'v_b'"),
        ({"b": Video([Segment(2, 1)])}, None, "segment 1: it ends at 1 s"),
    ],
)
def test_files_that_do_not_pair_are_refused(predictions, subset, cause):
    with pytest.raises(InputError, match=cause):
        pair(SPLIT, predictions, subset)


def test_thumos14_scores_equal_the_toolkits(cli, real_data):
    folder = real_data / "thumos14"
    expected = json.loads((folder / "expected.json").read_text())

    report = json.loads(cli("evaluate", folder / "truth.json", folder / "actionformer-predictions.json", "--json").out)

    assert (report["subset"], round(report["average_map"], 2)) == ("test", 66.83)
    assert report["ap_per_class"].keys() == expected["ap_per_class"].keys()
    for label, values in expected["ap_per_class"].items():
        assert report["ap_per_class"][label] == pytest.approx([100 * value for value in values], abs=1e-6)
