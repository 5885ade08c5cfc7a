import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plr.refining.layout import keep_layout


def adjusted(given, moved, std=((1, 1), (1, 1))):
    return keep_layout(*(np.array(values, float) for values in (given, moved, std)))


def test_touching_edges_meet_nearer_to_the_surer_one():
    assert adjusted([[0, 10], [10, 20]], [[1, 9], [14, 21]], [[1, 1], [2, 1]]).tolist() == [[1, 10], [10, 21]]


def test_separate_segments_stop_where_they_meet():
    assert adjusted([[0, 10], [11, 20]], [[0, 13], [9, 20]]).tolist() == [[0, 11], [11, 20]]


@pytest.mark.parametrize("second", [[12, 20], [0, 10], [1, 3]], ids=["apart", "same", "inside"])
def test_segments_that_are_not_in_conflict_move_freely(second):
    moved = [[1.3, 10.7], [second[0] - 0.9, second[1] - 0.6]]

    assert adjusted([[0, 10], second], moved).tolist() == moved


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 25), st.sampled_from([0.3, 1, 4]))
def test_the_arrangement_and_the_cap_always_hold(seed, count, cap):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 40, (count, 1))
    old = np.hstack([starts, starts + rng.integers(1, 9, (count, 1))]).astype(float)
    moved = old + (rng.uniform(-0.6, 0.6, (count, 1)) + rng.uniform(-0.3, 0.3, old.shape)) * np.diff(old)

    new = keep_layout(old, moved.clip(old - cap, old + cap), rng.uniform(0, 1, old.shape))

    assert (new[:, 0] < new[:, 1]).all()
    assert abs(new - old).max() <= cap + 1e-9
    for i, j in np.ndindex(count, count):
        if old[i, 1] == old[j, 0]:
            assert new[i, 1] == new[j, 0]
        if old[i, 1] <= old[j, 0]:
            assert new[i, 1] <= new[j, 0]
        if (old[i] < old[j]).all():
            assert (new[i] <= new[j]).all()


def test_a_crowd_of_near_copies_still_moves():
    rng = np.random.default_rng(0)
    old = np.array([10, 20]) + rng.normal(0, 1, (500, 2))

    new = keep_layout(old, np.array([10, 20]) + rng.normal(0, 0.1, old.shape), np.ones_like(old))

    assert abs(new - [10, 20]).max() < 0.5
