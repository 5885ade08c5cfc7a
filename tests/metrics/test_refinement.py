import json

import numpy as np
import pytest

from plr.metrics.refinement import auroc, calibration_error


def test_calibration_error_by_hand():
    confidence, right = np.array([0.95, 0.95, 0.25, 0.25]), np.array([True, True, True, False])

    assert calibration_error(confidence, right) == pytest.approx((0.05 + 0.25) / 2)


def test_auroc_counts_a_tie_as_half_and_needs_both_kinds():
    assert auroc(np.array([0.9, 0.5, 0.5, 0.1]), np.array([True, True, False, False])) == 3.5 / 4
    assert auroc(np.array([0.9]), np.array([True])) is None


@pytest.fixture
def evaluate(cli, tmp_path):
    def evaluate(after, *options):
        files = {"truth": "v,0,10,a\nv,20,30,b", "before": "v,0,8,a\nv,20,30,b\nv,50,60,a", "after": after}
        for name, rows in files.items():
            (tmp_path / f"{name}.csv").write_text(f"video,start,end,label,score\n{rows}")
        return cli(
            "evaluate", tmp_path / "truth.csv", tmp_path / "after.csv", "--before", tmp_path / "before.csv", *options
        )

    return evaluate


def test_before_and_after_by_hand(evaluate, tmp_path):
    after = "v,0,10,a,0.9\nv,21,30,b,0.9\nv,50,60,a,0.1"

    report = json.loads(evaluate(after, "--json", "--plot", tmp_path / "plot.png").out)["refinement"]

    expected = {"segments": 2, "unmatched": 1, "tiou_before": 0.9, "tiou_after": 0.95, "better": 0.5, "worse": 0.5}
    assert report == pytest.approx(expected | {"calibration_error": 0.1, "auroc": 1})
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "tiou_after        0.95" in evaluate(after).out


def test_files_that_are_not_a_pair_are_refused(evaluate):
    assert "different numbers of segments for 'v'" in evaluate("v,0,10,a").error
    assert "another order" in evaluate("v,50,60,a\nv,20,30,b\nv,0,10,a").error


def test_a_row_that_was_not_refined_may_be_backwards_and_its_score_is_no_confidence(cli, tmp_path):
    files = {
        "truth": "v,0,10,a\nv,20,30,b",
        "before": "v,0,8,a\nv,20,30,b,0.2\nv,60,50,a,1\nv,70,70,a\nv,90,80,a",
        "after": "v,0,10,a,0.9\nv,20,30,b,0.2,no class\nv,60,50,a,1,backwards\nv,70,70,a,,empty\nv,90,80,a,,backwards",
    }
    for name, rows in files.items():
        (tmp_path / f"{name}.csv").write_text(f"video,start,end,label,score,unrefined\n{rows}")
    truth, before, after = (tmp_path / f"{name}.csv" for name in files)

    report = json.loads(cli("evaluate", truth, after, "--before", before, "--json").out)

    assert (report["records"]["tp"], report["records"]["fp"], report["refinement"]["unmatched"]) == (2, 3, 3)
    assert (report["refinement"]["calibration_error"], report["refinement"]["auroc"]) == (pytest.approx(0.1), None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--video", "v"], "give --timeline"),
        (["--fps", "25"], "--fps would have no effect"),
        (["--plot", "p.png", "--timeline", "p.png"], "its own file"),
        (["--plot", "p.png", "--timeline", "t.png", "--video", "w"], "--video names 'w'"),
    ],
)
def test_options_that_cannot_work_are_refused_before_anything_is_drawn(evaluate, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)

    assert cause in evaluate("v,0,10,a\nv,20,30,b\nv,50,60,a", *options).error
    assert not list(tmp_path.glob("*.png"))
