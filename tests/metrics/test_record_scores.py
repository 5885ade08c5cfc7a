import json

import numpy as np
import pytest

from plr.core.annotations import Segment, Video
from plr.metrics.report import record_report
from plr.metrics.scores import bootstrap_interval, score_records


def videos(**listed):
    return {name: Video([Segment(*row) for row in rows]) for name, rows in listed.items()}


def test_a_match_needs_the_class_and_more_than_half_and_is_one_to_one():
    truth = videos(v=[(0, 10, "a"), (20, 30, "a"), (40, 50, "b")])
    found = videos(v=[(0, 8, "a", 0.9), (0, 9, "a", 0.1), (20, 25, "a"), (40, 50, "c")])

    scores = score_records(truth, found)

    total = scores.total
    assert (total.tp, total.fp, total.fn, total.matched_iou) == (1, 3, 2, pytest.approx(0.9))
    assert (total.f1, scores.classes["a"].precision, scores.classes["a"].recall) == (2 / 7, 1 / 3, 1 / 2)
    assert (scores.classes["b"].fn, scores.classes["c"].fp) == (1, 1)


def test_split_and_merged_records():
    truth = videos(v=[(0, 30, "a"), (40, 50, "a"), (50, 60, "a"), (70, 80, "a"), (80, 90, "b")])
    found = videos(v=[(0, 9, "a"), (10, 19, "a"), (20, 30, "a"), (40, 60, "a"), (70, 90, "a")])

    total = score_records(truth, found).total

    assert (total.split, total.merged) == (1, 1)


def test_the_interval_is_the_percentile_bootstrap():
    values = np.linspace(0.5, 1, 300)
    means = np.random.default_rng(42).choice(values, (10_000, 300)).mean(axis=1)

    assert bootstrap_interval(values) == pytest.approx(np.percentile(means, [2.5, 97.5]), abs=1e-4)


def test_false_positives_per_hour_do_not_depend_on_the_order_of_a_set():
    durations = np.random.default_rng(0).uniform(1, 1000, 300).tolist()

    def hourly(prefix):
        found = {f"{prefix}{n}": Video([Segment(0, 1, "a")], duration=length) for n, length in enumerate(durations)}
        return record_report({}, found, dict.fromkeys(found, "one user"))["false_positives_per_hour"]

    assert len(set(map(hourly, "abcdefghij"))) == 1


@pytest.fixture
def files(tmp_path):
    one = [{"segment": [0, 10], "label": "$a$"}]
    listed = {"u1_a": one, "u1_b": one, "u2_a": one, "u3_a": [], "u4_a": []}
    database = {name: {"duration": 360, "annotations": own} for name, own in listed.items()}
    (tmp_path / "truth.json").write_text(json.dumps({"database": database}))
    (tmp_path / "found.csv").write_text("video,start,end,label\nu1_a,0,10,$a$\nu2_a,0,10,$a$\nu3_a,0,10,$a$\n")
    (tmp_path / "users.csv").write_text("Recording;User\n" + "".join(f"{name}.csv;{name[:2]}\n" for name in listed))
    return tmp_path / "truth.json", tmp_path / "found.csv"


def test_users_are_grouped_and_false_records_count_where_nothing_happens(cli, files, tmp_path):
    by_pattern = json.loads(cli("evaluate", *files, "--user-pattern", r"u(\d)", "--json").out)
    by_table = json.loads(cli("evaluate", *files, "--users", tmp_path / "users.csv", "--json").out)

    records = by_table["records"]
    assert by_pattern == by_table
    assert (records["tp"], records["fp"], records["fn"], records["users"]) == (2, 1, 1, 3)
    assert records["mean_user_f1"] == pytest.approx((2 / 3 + 1 + 0) / 3)
    assert (records["false_positives_per_hour"], by_table["micro_f1"]) == (2, 2 / 3)
    assert "no user is known for 'u2_a'" in cli("evaluate", *files, "--user-pattern", "u1").error


def test_variants_are_tabled_and_drawn(cli, files, tmp_path):
    run = cli("evaluate", *files, "--also", files[0], "--timeline", tmp_path / "t.svg")

    assert [line.split()[3] for line in run.out.splitlines()[-2:]] == ["0.667", "1.000"]
    assert "u1_b" in (tmp_path / "t.svg").read_text()


def test_a_truth_of_background_alone_has_false_records_and_no_map(cli, files, tmp_path):
    (tmp_path / "rest.csv").write_text("video,start,end,label\nu1_a,,,\nu2_a,,,\nu3_a,,,\n")

    report = json.loads(cli("evaluate", tmp_path / "rest.csv", files[1], "--json").out)

    assert (report["average_map"], report["records"]["fp"], report["micro_f1"]) == (None, 3, 0)
