"""`refine` gives back every row of a person's file, and says what it could not do."""

import csv
import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

ODD = {
    ("test_01", "60.0", "64.0", "boil"): "unknown label 'boil'",
    ("test_01", "66.0", "68.0", "Ambiguous"): "unknown label 'Ambiguous'",
    ("test_01", "72.0", "71.0", "stir"): "the end must be after the start",
    ("test_01", "900.0", "950.0", "stir"): "wholly outside",
    ("nowhere", "1.0", "2.0", "stir"): "no feature file",
}


def write(path, rows):
    path.write_text("".join(f"{','.join(map(str, row))}\n" for row in [("video", "start", "end", "label"), *rows]))
    return path


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(params=["here", "as a job"])
def refine(request, cli, demo, url, tmp_path):
    def run(rows, *options, features=demo.features):
        rough, common = write(tmp_path / "in.csv", rows), ("--features", features, "--out", tmp_path / "out.csv")
        if request.param == "here":
            return cli("refine", rough, "--model", demo.model, *common, *options)
        return cli("jobs", "submit", "--candidates", rough, "--url", url, *common, *options)

    return run


def test_odd_rows_come_back_unchanged_and_marked(refine, video, tmp_path):
    good = [("test_01", c["start"], c["end"], c["label"]) for c in video.candidates[:3]]
    refine(good)
    alone = read(tmp_path / "out.csv")

    ran = refine([*good, *ODD])

    rows = read(tmp_path / "out.csv")
    assert ran.error is None
    assert "5 of 8 segments could not be judged" in ran.notes
    assert rows[:3] == [row | {"unrefined": ""} for row in alone]
    for row, (fields, cause) in zip(rows[3:], ODD.items(), strict=True):
        assert cause in row.pop("unrefined")
        assert tuple(filter(None, row.values())) == fields


def test_a_jobs_results_keep_the_rows_of_a_video_without_a_file(cli, demo, url, tmp_path):
    rough = write(tmp_path / "in.csv", [("test_01", 8, 18.8, "chop"), *ODD])
    job = cli("jobs", "submit", demo.features, "--candidates", rough, "--url", url, "--out", tmp_path / "at once.csv")

    cli("jobs", "results", job.out.strip(), "--url", url, "--out", tmp_path / "later.csv")

    assert read(tmp_path / "later.csv") == read(tmp_path / "at once.csv")
    assert read(tmp_path / "later.csv")[-1]["video"] == "nowhere"


def test_label_studios_frames_are_not_cut_at_the_end_of_the_features(refine, tmp_path):
    refine([("test_01", 8, 18.8, "chop"), ("test_01", 60, 120, "boil")], "--to", "label-studio", "--fps", 10)

    (task,) = json.loads((tmp_path / "out.csv").read_text())
    region = task["predictions"][0]["result"][1]
    assert (region["value"]["ranges"], region["meta"]) == (
        [{"start": 601, "end": 1200}],
        {"unrefined": "unknown label 'boil'"},
    )


def test_a_damaged_feature_file_costs_only_its_own_rows(refine, video, tmp_path):
    (features := tmp_path / "features").mkdir()
    np.save(features / "a", video.features)
    np.save(features / "b", video.features * np.nan)

    refine([("a", 8, 18.8, "chop"), ("b", 8, 18.8, "chop")], features=features)

    first, second = read(tmp_path / "out.csv")
    assert (bool(first["score"]), second["score"], second["end"]) == (True, "", "18.8")
    assert "NaN" in second["unrefined"]


def test_times_in_frames_are_an_error_even_if_one_lies_inside(refine, tmp_path):
    ran = refine([("test_01", start, start + 40, "stir") for start in (10, 300, 600)])

    assert "no segment could be refined" in ran.error
    assert "give times in seconds" in ran.error
    assert not (tmp_path / "out.csv").exists()


def test_the_mark_goes_once_the_row_is_mended(cli, demo, tmp_path):
    (tmp_path / "in.csv").write_text("video,start,end,label,unrefined\ntest_01,8,18.8,chop,unknown label 'Chop'\n")

    cli("refine", tmp_path / "in.csv", "--model", demo.model, "--features", demo.features, "--out", tmp_path / "o.csv")

    assert "unrefined" not in read(tmp_path / "o.csv")[0]


def test_moving_nothing_is_explained(refine, video):
    rough = [("test_01", c["start"], c["end"], c["label"]) for c in video.candidates]

    assert "Nothing was moved" not in refine(rough).notes
    assert "Nothing was moved: tolerance is 0" in refine(rough, "--tolerance", 0).notes
    exact = [("test_01", s.start, s.end, s.label) for s in video.truth]
    assert "Nothing was moved: nothing shows that these labels are rough" in refine(exact).notes


@given(cuts=st.lists(st.integers(0, 70), min_size=3, max_size=9, unique=True), odd=st.sets(st.integers(0, 7)))
def test_neighbours_of_a_row_that_stays_still_touch_it(refiner, video, cuts, odd):
    cuts.sort()
    candidates = [(a, b, "boil" if n in odd else "stir") for n, (a, b) in enumerate(pairwise(cuts))]

    segments = refiner.refine(video.features, candidates, tolerance=0.3, keep_unusable=True).segments

    assert [s.end for s in segments[:-1]] == [s.start for s in segments[1:]]
    assert [(s.start, s.end, s.label) for s in segments if s.unrefined] == [c for c in candidates if c[2] == "boil"]
