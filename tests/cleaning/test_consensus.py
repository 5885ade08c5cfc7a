"""Several people's labels become one set."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clips
from plr.consensus.merge import merge
from plr.core.annotations import Segment, Video, spans_of
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions
from plr.formats.people import read_people


def person(*rows, video="v"):
    return {video: Video([Segment(*row) for row in rows])}


def rows_of(video):
    return [(round(s.start, 1), round(s.end, 1), s.label) for s in video.segments]


def test_habits_and_care_are_found_and_undone_also_where_one_person_worked_alone():
    rng, true = np.random.default_rng(0), np.arange(200)[:, None] * 10 + np.array([2.0, 8])
    ways = {"wide": ([-0.6, 0.6], 0.1), "narrow": ([0.6, -0.6], 0.1), "sloppy": ([0, 0], 0.5), "neat": ([0, 0], 0.1)}
    people = {name: person(*(true + late + rng.normal(0, s, true.shape)).tolist()) for name, (late, s) in ways.items()}
    people["wide"] |= person((1.4, 8.6), (11.4, 18.6), video="alone")

    found = merge(people)

    wide, narrow, sloppy, neat = found.people
    assert (wide.late_start_s, narrow.late_start_s, neat.late_end_s) == pytest.approx((-0.6, 0.6, 0), abs=0.08)
    assert sloppy.scatter_s > 2 * neat.scatter_s
    assert abs(spans_of(found.videos["v"].segments) - true).mean() < 0.07
    assert spans_of(found.videos["alone"].segments)[0, 1] == pytest.approx(8, abs=0.1)


def test_the_majority_decides_and_every_disagreement_is_listed():
    both = (0, 4, "a"), (4, 8, "a"), (10, 18, "a"), (20, 24, "a"), (30, 34, "a")
    third = (0, 8, "a"), (10, 14, "a"), (14, 18, "a"), (20, 24, "b"), (40, 44, "a")

    found = merge({"one": person(*both), "two": person(*both), "three": person(*third)})

    assert rows_of(found.videos["v"]) == list(both)
    assert sorted((issue.segment.start, issue.kind, issue.suggestion) for issue in found.issues) == [
        (0, "merge", "merge with 4.0 to 8.0"),
        (10, "split", "split at 14.0"),
        (20, "wrong-class", "b"),
        (30, "spurious", "delete"),
        (40, "missing", "add"),
    ]
    assert not any(issue.likely for issue in found.issues)


def test_what_one_of_two_has_is_kept():
    found = merge({"one": person((0, 4, "a"), (10, 14, "a")), "two": person((0, 4, "a"), (20, 24, "a"))})

    assert [s.extra["agreed"] for s in found.videos["v"].segments] == ["2 of 2", "1 of 2", "1 of 2"]


_ROWS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 12), st.sampled_from("ab")), max_size=8)


@settings(max_examples=80, deadline=None)
@given(st.lists(_ROWS, min_size=2, max_size=4))
def test_any_labels_give_proper_segments_and_chances(work):
    found = merge({str(n): person(*((a, a + b, c) for a, b, c in rows)) for n, rows in enumerate(work)})

    assert all(0 <= segment.start < segment.end < 60 for segment in found.videos["v"].segments)
    assert all(0 <= issue.chance <= 0.5 for issue in found.issues)


def test_files_a_column_and_label_studio_give_the_same_consensus(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work = {"1": [(1, 3, "a"), (5, 7, "b")], "2": [(1.2, 3, "a"), (5, 7.2, "b")], "3": []}
    lines, task = ["video,start,end,label,Annotator"], clips.studio_task(1, "v.mp4", None, 10)
    for name, own in work.items():
        rows = [f"v,{start},{end},{label}" for start, end, label in own] or ["v,,,"]
        (tmp_path / f"{name}.csv").write_text(
            "\n".join(["video,start,end,label", *rows]).replace("\nv", "\nv.mp4" if name == "2" else "\nv")
        )
        lines += [f"{row},{name}" for row in rows]
        task["annotations"].append(clips.studio_task(1, "", own, 10)["annotations"][0] | {"completed_by": int(name)})
    (tmp_path / "column.csv").write_text("\n".join(lines))
    (tmp_path / "studio.json").write_text(json.dumps([task]))

    for number, source in enumerate((["1.csv", "2.csv", "3.csv"], ["column.csv"], ["studio.json", "--fps", 10])):
        assert "from 3 people" in cli("clean", *source, "--out", f"out{number}.csv").out
        (video,) = read_annotations(tmp_path / f"out{number}.csv").values()
        assert rows_of(video) == [(1.2, 3, "a"), (5, 7, "b")]
    assert list(read_people([tmp_path / "studio.json"], FormatOptions(10))) == ["user 1", "user 2", "user 3"]
    assert "given twice" in cli("clean", "1.csv", "./1.csv", "--out", "out.csv").error
