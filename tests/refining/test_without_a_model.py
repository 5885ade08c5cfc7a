"""Refining with no model, and one tolerance for a whole file or job, through every interface."""

import httpx
import numpy as np
import pandas as pd
import pytest

import clips
import plr
from helpers import spans, started, until, write_annotations
from plr.core.annotations import Segment, Video, spans_of
from plr.core.segments import tiou
from plr.formats.files import read_annotations


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """The address of a server with no model."""
    with started("serve", "--port", 0, env={"PLR_STORE": str(tmp_path_factory.mktemp("store"))}) as process:
        yield process.stdout.readline().split()[-1]


def edges_in(path):
    return np.concatenate([spans_of(video.segments) for _, video in sorted(read_annotations(path).items())])


def test_the_command_improves_a_file_and_says_how_to_get_the_same_again(cli, synthetic, tmp_path):
    command = "refine", synthetic.folder / "rough.json", "--features", synthetic.features, "--rate", 4, "--out"
    truth = read_annotations(synthetic.folder / "annotations.json")
    true = np.concatenate([spans_of(truth[name].segments) for name in sorted(read_annotations(command[1]))])

    first = cli(*command, tmp_path / "a.csv")
    again = cli(*command, tmp_path / "b.csv", "--tolerance", first.notes.split("--tolerance ")[1].split()[0])

    assert (first.error, again.error) == (None, None)
    assert "edges are off by about" in first.notes
    assert tiou(edges_in(tmp_path / "a.csv"), true).mean() > tiou(edges_in(command[1]), true).mean() + 0.03
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


def test_a_job_gives_what_the_command_gives(cli, bare, synthetic, tmp_path):
    given = synthetic.folder / "rough.json", "--features", synthetic.features, "--rate", 4

    assert cli("refine", *given, "--out", tmp_path / "a.csv").error is None
    assert (
        cli("jobs", "submit", "--candidates", *given, "--url", bare, "--wait", "--out", tmp_path / "b.csv").error
        is None
    )

    assert edges_in(tmp_path / "a.csv").tolist() == edges_in(tmp_path / "b.csv").tolist()


def test_an_item_with_its_own_tolerance_keeps_it_and_the_others_share_one(bare, video):
    with plr.Client(bare) as client:
        item = {"features_id": client.upload(video.features, rate=4), "candidates": video.candidates}
        items = [
            item | {"id": 0},
            item | {"id": 1, "candidates": video.candidates[:1]},
            item | {"id": 2, "tolerance": 0},
        ]
        job = client.submit([*items, item | {"id": 3, "features_id": "lost"}]).id
        until(lambda: client.status(job).state == "done")
        many, one, own, lost = client.results(job)

    assert many.tolerance == one.tolerance
    assert f"{len(video.candidates) + 1} labels" in one.tolerance.summary
    assert (own.unmoved, "no features_id" in lost.error) == ("tolerance is 0", True)


def test_python_and_http_agree_take_any_class_and_leave_the_models_fields_null(bare, video):
    candidates = [candidate | {"label": f"anything {n % 2}"} for n, candidate in enumerate(video.candidates)]

    with plr.Client(bare) as client:
        reply = client.refine(video.features, candidates, rate=4, tolerance=0.15)
        again = client.refine(video.features, candidates, rate=4, tolerance=reply.tolerance)

    assert reply == again == plr.Refiner().refine(video.features, candidates, rate=4, tolerance=0.15)
    assert reply.model is None
    assert [s.label for s in reply.segments] == [c["label"] for c in candidates]
    assert {(s.confidence, s.mie, s.weight, s.predicted_label) for s in reply.segments} == {(None,) * 4}
    assert spans(reply.segments).tolist() != spans(s.original for s in reply.segments).tolist()


def test_what_needs_a_model_or_a_rate_says_so(bare, video):
    with plr.Client(bare) as client:
        for caller in (client, plr.Refiner()):
            with pytest.raises(plr.InputError, match="there is no model"):
                caller.detect(video.features, rate=4)
            with pytest.raises(plr.InputError, match="give rate"):
                caller.refine(video.features, video.candidates)
        with pytest.raises(plr.InputError, match="there is no model"):
            client.submit([{"id": 1, "features_id": client.upload(video.features, rate=4)}])

    statuses = [httpx.get(bare + route).status_code for route in ("/ready", "/openapi.json", "/", "/model")]
    assert statuses == [200, 200, 200, 404]


def test_a_persons_own_score_and_columns_stay(cli, synthetic, tmp_path):
    (tmp_path / "in.csv").write_text("video,start,end,label,score,note\ntest_01,3,9,x,0.25,mine\n")

    cli("refine", tmp_path / "in.csv", "--features", synthetic.features, "--rate", 4, "--out", tmp_path / "out.csv")

    (row,) = pd.read_csv(tmp_path / "out.csv").to_dict("records")
    assert (row["score"], row["note"], row["original_start"]) == (0.25, "mine", 3)


@pytest.mark.parametrize("kind", ["video", "signal"])
def test_raw_recordings_need_no_model_either(cli, bare, tmp_path, kind):
    (folder := tmp_path / "raw").mkdir()
    true = [Segment(*action) for action in clips.random_actions(0)]
    if kind == "video":
        clips.write_actions(folder / "a.mp4", clips.random_actions(0), 40, 0)
    else:
        time = np.arange(0, 40, 0.02)
        active = sum((time >= s.start) & (time < s.end) for s in true)
        shaking = np.random.default_rng(0).normal(0, 0.05 + active)
        pd.DataFrame({"time": time, "x": shaking + active}).to_csv(folder / "a.csv", index=False)
    rough = [Segment(s.start + 0.12 * (s.end - s.start) * (-1) ** n, s.end, s.label) for n, s in enumerate(true)]
    write_annotations(tmp_path / "in.csv", {"a": Video(rough)})
    given = tmp_path / "in.csv", "--features", folder, "--tolerance", 0.1

    assert cli("refine", *given, "--out", tmp_path / "a.csv").error is None
    assert (
        cli("jobs", "submit", "--candidates", *given, "--url", bare, "--wait", "--out", tmp_path / "b.csv").error
        is None
    )

    assert tiou(edges_in(tmp_path / "a.csv"), spans_of(true)).mean() > tiou(spans_of(rough), spans_of(true)).mean()
    assert edges_in(tmp_path / "a.csv") == pytest.approx(edges_in(tmp_path / "b.csv"), abs=1e-3)


@pytest.mark.parametrize("rows", [4000, 100_000])
def test_a_few_labels_in_a_long_recording(rows):
    features, true = np.random.default_rng(0).normal(0, 0.1, (rows, 4)), np.array([[100, 110], [500, 510], [900, 910]])
    for start, end in true:
        features[4 * start : 4 * end] += 1

    reply = plr.Refiner().refine(features, (true + 1).tolist(), rate=4, tolerance=0.1)

    assert spans(reply.segments) == pytest.approx(true, abs=0.4)


def test_the_largest_features_and_the_smallest_tolerance_give_numbers():
    features = 3e38 * np.random.default_rng(0).choice([-1, 1], (80, 3))

    for tolerance in (0.1, {"seconds": 5e-324}):
        (segment,) = plr.Refiner().refine(features, [(3, 9)], rate=4, tolerance=tolerance).segments
        assert np.isfinite([segment.start, segment.end, segment.start_std]).all()


def test_a_row_that_is_there_twice_gets_one_result():
    rows = [(0, 10.5, "a"), (10, 20, "a"), (10, 20, "a"), (21, 30, "a")]

    edges = spans(plr.Refiner().refine(np.zeros((160, 2)), rows, rate=4, tolerance=0.1).segments)

    assert edges[1].tolist() == edges[2].tolist() != [10, 20]


def test_a_persons_score_survives_any_order_of_refining_with_and_without_a_model(cli, demo, tmp_path):
    (tmp_path / "0.csv").write_text("video,start,end,label,score\ntest_01,3,9,stir,0.25\n")
    rows = []

    for step, model in enumerate([(), ("--model", demo.model), ("--model", demo.model), ()]):
        given = tmp_path / f"{step}.csv", "--features", demo.features, "--rate", 4, *model
        assert cli("refine", *given, "--out", tmp_path / f"{step + 1}.csv").error is None
        rows += pd.read_csv(tmp_path / f"{step + 1}.csv").to_dict("records")

    assert [row.get("original_score", row["score"]) for row in rows] == [0.25] * 4
    assert ["mie" in row for row in rows] == [False, True, True, False]
    assert {row["original_start"] for row in rows} == {3}
