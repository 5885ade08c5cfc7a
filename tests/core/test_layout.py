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


@pytest.mark.parametrize(
    ("end", "start"), [(51.0557374, 51.0557376), (51.0557376, 51.0557374), (51.000001, 51.000002), (51.0, 50.999999)]
)
def test_edges_within_a_microsecond_touch_wherever_they_fall(end, start):
    new = adjusted([[40, end], [start, 60]], [[40, 50.8], [51.4, 60]])

    assert new[0, 1] == new[1, 0] == pytest.approx(51.1)


def test_edges_further_apart_do_not_touch():
    assert adjusted([[0, 10], [10.000002, 20]], [[0, 9], [11, 20]]).tolist() == [[0, 9], [11, 20]]


def test_neighbours_stay_at_a_fixed_segment_or_stop_at_it():
    old = np.array([[0, 10], [10, 20], [21, 30], [28, 25.0]])
    moved = np.array([[1, 8], [np.nan, np.nan], [18, 31], [0, 0]])

    new = keep_layout(old, moved, np.ones_like(old), np.array([False, True, False, True]))

    assert new.tolist() == [[1, 10], [10, 20], [20, 31], [28, 25]]


@settings(max_examples=300, deadline=None)
@given(
    st.integers(0, 10**6),
    st.integers(1, 25) | st.integers(60, 200),
    st.sampled_from([0.3, 1, 4]),
    st.sampled_from([0, 0.2]),
    st.sampled_from([1, 100]),
)
def test_the_arrangement_and_the_cap_always_hold(seed, count, cap, share_fixed, steps_a_second):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 40 * steps_a_second, (count, 1))
    old = np.hstack([starts, starts + rng.integers(1, 9 * steps_a_second, (count, 1))]) / steps_a_second
    moved = old + (rng.uniform(-0.6, 0.6, (count, 1)) + rng.uniform(-0.3, 0.3, old.shape)) * np.diff(old)
    fixed = rng.random(count) < share_fixed

    new = keep_layout(old, moved.clip(old - cap, old + cap), rng.uniform(0, 1, old.shape), fixed)

    assert (new[:, 0] < new[:, 1]).all()
    assert abs(new - old).max() <= cap + 1e-9
    assert (new[fixed] == old[fixed]).all()
    assert (new[:, 1:] == new[:, 0])[old[:, 1:] == old[:, 0]].all()
    assert (new[:, 1:] <= new[:, 0])[old[:, 1:] <= old[:, 0]].all()
    assert (new[:, None] <= new)[(old[:, None] < old).all(axis=2)].all()


def test_a_crowd_of_near_copies_still_moves():
    rng = np.random.default_rng(0)
    old = np.array([10, 20]) + rng.normal(0, 1, (500, 2))

    new = keep_layout(old, np.array([10, 20]) + rng.normal(0, 0.1, old.shape), np.ones_like(old))

    assert abs(new - [10, 20]).max() < 0.5


def test_a_whole_crowd_stops_at_a_fixed_segment():
    rng = np.random.default_rng(0)
    old = np.vstack([[0, 6], np.array([10, 20]) + rng.normal(0, 0.5, (500, 2))])

    new = keep_layout(old, np.array([5, 20]) + rng.normal(0, 0.1, old.shape), np.ones_like(old), np.arange(501) == 0)

    assert new[0].tolist() == [0, 6]
    assert (new[1:, 0] == 6).all()


def test_conflicts_all_through_a_crowd_do_not_send_all_of_it_back():
    rng = np.random.default_rng(0)
    old = np.sort(rng.uniform(0, 300, (4000, 2)))

    new = keep_layout(old, old + rng.uniform(-0.2, 0.2, old.shape) * np.diff(old), rng.uniform(0.1, 1, old.shape))

    assert (new != old).mean() > 0.5
    assert (new[:, 1:] <= new[:, 0])[old[:, 1:] <= old[:, 0]].all()
    assert (new[::9, None] <= new)[(old[::9, None] < old - 1e-5).all(axis=2)].all()
