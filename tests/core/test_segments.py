import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plr.core.segments import distinct, overlapping_pairs, soft_nms, tiou, vote
from plr.refining.candidates import awl_weight


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [((0, 4), (2, 6), 1 / 3), ((0, 4), (0, 4), 1), ((0, 1), (1, 2), 0), ((0, 8), (2, 4), 0.25), ((1, 1), (1, 1), 0)],
)
def test_tiou(a, b, expected):
    assert tiou(np.array(a, float), np.array(b, float)) == pytest.approx(expected)


def test_soft_nms_decays_overlaps_of_the_same_group_only():
    spans = np.array([[0.0, 4], [2, 6], [0, 4]])

    kept, scores = soft_nms(spans, np.array([0.9, 0.8, 0.7]), np.array([0, 0, 1]), sigma=0.5, min_score=0.01, limit=9)

    assert kept.tolist() == [0, 2, 1]
    assert scores == pytest.approx([0.9, 0.7, 0.8 * math.exp(-(1 / 9) / 0.5)])


@given(st.integers(0, 10_000), st.integers(0, 120), st.integers(1, 130))
def test_soft_nms_equals_the_definition(seed, count, limit):
    rng = np.random.default_rng(seed)
    spans = np.sort(rng.uniform(-10, 50, (count, 2)))
    scores, groups = rng.random(count), rng.integers(3, size=count)
    left, expected = dict(enumerate(scores)), []
    while left and len(expected) < limit and max(left.values()) >= 0.05:
        best = max(left, key=left.get)
        expected.append((best, left.pop(best)))
        for other in left:
            if groups[other] == groups[best]:
                left[other] *= math.exp(-(tiou(spans[best], spans[other]) ** 2) / 0.5)

    kept, decayed = soft_nms(spans, scores, groups, sigma=0.5, min_score=0.05, limit=limit)

    assert kept.tolist() == [index for index, _ in expected]
    assert decayed == pytest.approx([score for _, score in expected])


@given(st.integers(0, 10_000), st.integers(0, 120))
def test_plain_nms_equals_the_definition_and_the_earlier_of_equals_wins(seed, count):
    rng = np.random.default_rng(seed)
    starts = np.sort(rng.uniform(0, 50, count))
    spans, scores = np.column_stack([starts, starts + rng.uniform(1, 9, count)]), rng.integers(1, 4, count) / 4
    expected = []
    for index in np.argsort(-scores, kind="stable"):
        if all(tiou(spans[index], spans[other]) <= 0.5 for other in expected):
            expected.append(index)

    assert distinct(spans, scores, np.zeros(count, int)).tolist() == expected


def test_the_limit_never_drops_a_good_detection():
    spans = np.arange(8.0).reshape(4, 2)
    scores = np.array([0.9, 0.8, 0.7, 0.05])

    kept, _ = soft_nms(spans, scores, np.zeros(4, int), sigma=0.5, min_score=0.01, limit=1, always_keep=0.1)

    assert kept.tolist() == [0, 1, 2]


def test_voting_averages_near_copies_by_score_and_overlap():
    spans = np.array([[0.0, 10], [0, 8], [30, 40]])

    voted = vote(spans[:1], spans, np.array([0.4, 0.5, 1]), min_tiou=0.7)

    assert voted[0] == pytest.approx([0, 9])


@pytest.mark.parametrize("longest", [1, 30, 1000])
def test_every_overlapping_pair_is_listed_once_over_all_batches(longest):
    rng = np.random.default_rng(longest)
    starts = rng.integers(0, 1000, (2, 700, 1))
    spans, others = np.concatenate([starts, starts + rng.integers(1, longest + 1, starts.shape)], axis=2) * 1.0
    others[0] = spans[0] = 0, 2000
    table = np.zeros((700, 700))

    for own, theirs, overlap in overlapping_pairs(spans, others):
        np.add.at(table, (own, theirs), overlap)

    assert (table == tiou(spans[:, None], others)).all()


def test_one_long_span_over_many_costs_little_memory():
    spans = np.vstack([[0, 9000], 3.0 * np.arange(3000)[:, None] + [0, 2]])
    scores = np.linspace(0.2, 1, len(spans))

    tracemalloc.start()
    kept = distinct(spans, scores, np.zeros(len(spans), int))
    voted = vote(spans, spans, scores, min_tiou=0.7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert kept.tolist() == list(range(3000, -1, -1))
    assert np.allclose(voted, spans)
    assert peak < 20e6


@pytest.mark.parametrize(("progress", "expected"), [(0, math.exp(-0.5)), (0.5, 1), (1, math.exp(0.5))])
def test_doubtful_labels_gain_weight_as_training_goes_on(progress, expected):
    assert awl_weight(np.array([0, 0.5]), progress) == pytest.approx([1, expected])
