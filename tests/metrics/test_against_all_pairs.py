"""The scores equal their definitions over a table of all pairs, without that table's memory."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plr.core.annotations import Segment, Video, spans_of
from plr.core.segments import class_overlaps, tiou
from plr.metrics.refinement import compare, is_right
from plr.metrics.scores import group_truth, match_in_order, match_table, score_detections, score_records

# Whole seconds in a short stretch give many ties and copies.
spans = st.builds(lambda start, length: (start, start + length), st.integers(0, 20), st.integers(0, 12))
crowds = st.lists(spans.map(lambda span: Segment(*span, "a")), min_size=1, max_size=40)


def table(found, true):
    return tiou(spans_of(found)[:, None], spans_of(true))


@given(crowds, crowds, st.sampled_from([0.1, 0.5, 0.75, 1]))
def test_each_prediction_in_turn_takes_the_best_that_is_left(true, found, threshold):
    left, expected = list(range(len(true))), []
    for row in table(found, true):
        best = max(left, key=row.__getitem__, default=None)
        expected.append(best is not None and row[best] >= threshold)
        left = [index for index in left if not (expected[-1] and index == best)]

    assert match_in_order(true, found, threshold) == expected == match_table(table(found, true), threshold).tolist()


@given(crowds, crowds)
def test_records_are_matched_best_first_and_splits_and_merges_counted(listed, found):
    true = sorted(group_truth({"v": Video(listed)})["v", "a"], key=lambda segment: segment.start)
    left, ious = table(found, true), []
    while left.max(initial=0) > 0.5:
        row, column = np.unravel_index(left.argmax(), left.shape)
        ious.append(left[row, column])
        left[row], left[:, column] = 0, 0

    def holding(holders, parts):
        most = ([min(h.end, p.end) - max(h.start, p.start) > (p.end - p.start) / 2 for p in parts] for h in holders)
        return sum(sum(each) > 1 for each in most)

    total = score_records({"v": Video(listed)}, {"v": Video(found)}).total

    hits = len(ious)
    expected = hits, len(found) - hits, len(true) - hits, holding(true, found), holding(found, true), sum(ious)
    assert total == pytest.approx(expected)


@given(st.integers(0, 10**6))
def test_a_true_segment_within_a_millisecond_of_an_earlier_one_is_dropped(seed):
    edges = np.random.default_rng(seed).integers(0, 30, (40, 2)) * 4e-4 + [1, 2]
    listed = [Segment(*span, "a") for span in edges.tolist()]

    kept = [s for index, s in enumerate(listed) if (abs(edges[:index] - edges[index]).max(axis=1) > 1e-3).all()]

    assert group_truth({"v": Video(listed)})["v", "a"] == kept


@settings(deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([20, 400]))
def test_each_refined_segment_is_held_against_the_true_one_that_fits_both(seed, count):
    rng = np.random.default_rng(seed)
    true, old = rng.integers(0, 20, (2, count, 1)) + rng.integers(3, 12, (2, count, 1)) * [0.0, 1.0]
    new, labels = old + rng.integers(-1, 2, old.shape), rng.choice(["a", "b"], count).tolist()
    was, now = (class_overlaps(each, labels, true, labels) for each in (old, new))
    files = (
        {"v": Video([Segment(*span, label, 0.5) for span, label in zip(each.tolist(), labels, strict=True)])}
        for each in (true, old, new)
    )

    comparison = compare(*files)

    assert (comparison.truth == true[(was + now).argmax(axis=1)][(was + now).any(axis=1)]).all()
    assert (comparison.right == is_right(now)).all()


@pytest.mark.parametrize("length", [2, 3000], ids=["one after another", "in a crowd"])
def test_scoring_a_long_recording_takes_little_memory(length):
    def file(shift):
        rows = [Segment(3 * n + shift, 3 * n + shift + length, "a", 0.5) for n in range(2000)]
        return {"v": Video([Segment(0, 20_000, "a", 0.5), *rows])}

    truth, before, after = file(0), file(0.2), file(0.1)

    tracemalloc.start()
    scores = score_detections(truth, after, [0.5]).average_map, score_records(truth, after).total.f1
    comparison = compare(truth, before, after)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert (scores, comparison.unmatched) == ((1, 1), 0)
    assert peak < 15e6
