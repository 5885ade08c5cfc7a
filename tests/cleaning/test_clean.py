"""`plr clean` on generated recordings with faults that the test has planted."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import plr_train
from plr.core.annotations import Segment, Video
from plr.core.issues import Issue
from plr.core.segments import tiou
from plr_train.cleaning.results import cleaned_video, to_apply
from plr_train.data.videos import LabelledVideo, make_folds

CLASSES = "cut", "stir", "=<b>pour</b>"
QUICK = {"rate": 4, "steps": 30}


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    """Each of eight recordings has twenty actions. Of those, one has the wrong class and one no label."""
    folder, rng, rows = tmp_path_factory.mktemp("kitchen"), np.random.default_rng(0), []
    (folder / "features").mkdir()
    for name in "abcdefgh":
        edges, labels = np.cumsum([8, *rng.integers(9, 16, 20)]), np.cumsum(rng.integers(1, 3, 20)) % 3
        features = 0.3 * rng.normal(size=(edges[-1] + 150, 6))
        for number, (start, end, label) in enumerate(zip(edges[:-1], edges[1:], labels, strict=True)):
            features[start:end, label] += 2
            fault = {5: "wrong-class", 12: "missing"}.get(number, "")
            rough = (np.array([start, end]) + rng.normal(0, 0.12, 2) * (end - start)).round(2) / 4
            rows.append([name, *rough, CLASSES[(label + (number == 5)) % 3], fault, start / 4, end / 4])
        thrown = edges[-1] / 4 + rng.integers(5, 30)
        rows.append([name, thrown, thrown + 2, CLASSES[rng.integers(3)], "spurious", 0, 0])
        np.save(folder / "features" / name, features.astype(np.float32))
    key = pd.DataFrame(rows, columns=["video", "start", "end", "label", "fault", "true_start", "true_end"])
    key[key.fault != "missing"].to_csv(folder / "labels.csv", index=False)
    plr_train.clean(
        folder / "labels.csv",
        folder / "features",
        folder / "out.csv",
        issues=folder / "issues.csv",
        report=folder / "report.html",
        **QUICK,
    )
    return SimpleNamespace(folder=folder, key=key, labels=folder / "labels.csv", features=folder / "features")


def test_by_default_only_edges_move_and_the_faults_head_the_list(kitchen):
    given, out, issues = (pd.read_csv(kitchen.folder / f"{name}.csv") for name in ("labels", "out", "issues"))

    assert out.label.str.lstrip("'").tolist() == given.label.tolist()
    assert out.original_start.tolist() == given.start.tolist()
    sound = given.fault.isna()
    before, after = (
        tiou(t[["start", "end"]].values, given[["true_start", "true_end"]].values)[sound].mean() for t in (given, out)
    )
    assert after > before + 0.05
    assert list(issues) == ["video", "start", "end", "label", "kind", "chance", "suggestion"]
    assert issues.chance.is_monotonic_decreasing
    for kind in ("wrong-class", "spurious", "missing"):
        faults = kitchen.key[kitchen.key.fault == kind].merge(issues[:60].query("kind == @kind"), on="video")
        assert faults[abs(faults.start_x - faults.start_y) < 1.5].video.nunique() >= 6, kind


def test_apply_resumes_and_lists_what_it_deleted(kitchen, cli, tmp_path):
    lines = kitchen.labels.read_text().splitlines()
    (labels := tmp_path / "labels.csv").write_text("\n".join([*lines, lines[1]]))
    options = "--features", kitchen.features, "--rate", 4, "--steps", 30

    result = cli("clean", labels, *options, "--out", tmp_path / "out.csv", "--apply")

    out, issues = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tmp_path / "out.issues.csv")
    assert issues.values[1:].tolist() == pd.read_csv(kitchen.folder / "issues.csv").values.tolist()
    assert (issues.kind[0], issues.start[0]) == ("spurious", out.original_start[0])
    assert "issues were mended" in result.out
    likely = Counter(issues[issues.chance > 0.5].kind)
    assert len(out) == 161 + likely["missing"] - likely["spurious"]


def test_a_new_class_and_an_added_segment_are_marked():
    first, last = segments = [Segment(0, 4, "a"), Segment(8, 12, "a")]
    issues = [Issue("v", "wrong-class", 0.9, first, "b"), Issue("v", "missing", 0.7, Segment(3.5, 7, "a"))]
    issues.append(Issue("v", "spurious", 0.5, last))

    changed, added, kept = cleaned_video(Video(segments), {}, {}, to_apply(issues)).segments

    assert (changed.label, changed.extra["original_label"], changed.extra["change"]) == ("b", "a", "relabelled")
    assert added == Segment(4, 7, "a", None, {"change": "added"})
    assert "change" not in kept.extra


def test_the_report_shows_timelines_and_users_text_as_text(kitchen, page):
    page.set_content((kitchen.folder / "report.html").read_text())

    assert page.locator("h3").count() == 8
    assert page.locator("td", has_text=CLASSES[2]).count()
    assert not page.locator("td b, span b").count()
    assert page.locator(".lane span").first.bounding_box()["width"] > 10
    assert not page.elsewhere


def test_one_recording_and_odd_rows_get_a_cautious_result(kitchen, cli, tmp_path):
    odd = ["a,9,3,cut", "a,1,2,", "gone,1,2,cut", "a,3,5,cut", "a,3,5,cut", "a,6,9,stir"]
    (labels := tmp_path / "labels.csv").write_text("\n".join(["video,start,end,label", *odd]))

    result = cli("clean", labels, "--features", kitchen.features, "--rate", 4, "--out", tmp_path / "out.csv")

    assert "2 segments in 1 recordings are too few" in result.notes
    out = pd.read_csv(tmp_path / "out.csv")
    assert (len(out), out.unrefined.count()) == (6, 4)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--out", "labels.csv"], "would overwrite"),
        (["--out", "out.csv", "--issues", "labels.csv"], "would overwrite"),
        (["--out", "out.csv", "--issues", "out.csv"], "a file each"),
        (["--out", "out.csv", "--report", "report.pdf"], "ends in .html"),
        (["--out", "out.csv", "--rate", "4"], "without --features"),
    ],
)
def test_what_would_harm_or_have_no_effect_is_refused(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("video,start,end,label\na,1,2,cut\n")

    assert cause in cli("clean", "labels.csv", *words).error
    assert [path.name for path in tmp_path.iterdir()] == ["labels.csv"]


def test_splits_merges_and_twins_are_applied_without_loss():
    long, first, second, one, twin = segments = [
        Segment(*span, "a") for span in ((0, 8), (10, 12), (12, 14), (20, 24), (20.1, 24))
    ]
    issues = [Issue("v", "split", 0.9, long, at=3), Issue("v", "merge", 0.9, first, other=second)]
    issues += [Issue("v", "spurious", 0.8, segment) for segment in (second, one, twin)]

    cleaned = cleaned_video(Video(segments), {}, {}, to_apply(issues)).segments

    assert [(s.start, s.end, s.extra.get("change")) for s in cleaned] == [
        (0, 3, "split"),
        (3, 8, "split"),
        (10, 14, "merged"),
        (20.1, 24, None),
    ]


def test_a_users_recordings_share_a_fold():
    videos = [LabelledVideo(str(n), None, 9, np.array([[0, 1]]), np.array([0]), user=f"u{n % 3}") for n in range(9)]

    assert [{video.user for video in fold} for fold in make_folds(videos, 1)] == [{"u0"}, {"u1"}, {"u2"}]


def test_training_refines_rough_labels_first_and_says_so(kitchen, cli, tmp_path):
    (tmp_path / "ids.txt").write_text("a\nb")
    settings = [
        f"--set={change}" for change in ("steps=1", "width=8", "heads=1", "windows=[3,3]", "calibration_folds=0")
    ]
    options = "--features", kitchen.features, "--rate", 4, "--labelled", tmp_path / "ids.txt", "--method", "supervised"

    result = cli("train", kitchen.labels, *options, *settings, "--out", tmp_path / "model")

    assert "refined before training" in result.notes
    assert "against refined rough labels" in result.out
    assert "exact" not in result.out
