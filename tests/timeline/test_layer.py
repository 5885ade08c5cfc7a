from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plr.core.annotations import Segment
from plr.core.errors import InputError
from plr.core.grid import TimeGrid
from plr.schemas.base import parse
from plr.schemas.records import Policy, Records, Scale
from plr.timeline import stages
from plr.timeline.decoders import (
    _best_runs,
    best_timeline,
    learn_class_priors,
    order_scores,
    transition_matrix,
    viterbi,
)
from plr.timeline.fit import Labelled, fit_posterior_policy, score_policy
from plr.timeline.layer import SOURCE, given_evidence, records_of
from plr.timeline.smoothing import Posteriors, fuse, lbsa_weights, moving_mean, moving_median
from plr.timeline.stages import ScoredSpans

CLASSES = ["background", *"abcde"]
seeds = st.integers(0, 2**32 - 1)


def posteriors(steps, *runs):
    """The true state has 0.9 at each step. `runs` are (first, stop, state)."""
    states = np.zeros(steps, int)
    for first, stop, state in runs:
        states[first:stop] = state
    return 0.02 + 0.88 * np.eye(6)[states]


def evidence(steps, *runs):
    return given_evidence([Scale(values=posteriors(steps, *runs))], CLASSES)


def spans(policy, steps, *runs):
    return records_of(evidence(steps, *runs), policy).spans.tolist()


def test_the_sources_vectors():
    found = records_of(evidence(1800, (600, 1200, 1)), SOURCE)

    assert (found.spans.tolist(), found.labels.tolist()) == ([[599, 1201]], [0])
    assert found.confidence == pytest.approx([0.9], abs=0.005)
    assert len(spans(SOURCE, 1800, (100, 500, 1), (561, 1000, 1))) == 1
    assert len(spans(SOURCE, 1800, (100, 500, 1), (562, 1000, 1))) == 2
    assert spans(SOURCE, 600, (100, 270, 1)) == []
    with_a_hole = spans(SOURCE, 900, (100, 400, 1), (400, 415, 2), (415, 715, 1))
    assert np.ravel(with_a_hole) == pytest.approx([99, 400, 415, 716], abs=1)


def test_only_the_source_preset_deletes_short_and_further_records():
    five = [(700 * n + 50, 700 * n + 650, n + 1) for n in range(5)]

    assert [len(spans(policy, 3600, *five)) for policy in (SOURCE, SOURCE.changed(top_k=0), Policy())] == [3, 5, 5]
    assert spans(Policy(), 40, (5, 8, 1), (10, 20, 1), (20, 22, 2)) == [[5, 8], [10, 20], [20, 22]]


def test_the_sources_transitions():
    matrix = transition_matrix(6, *SOURCE.transitions)

    assert matrix[0, :2] == pytest.approx([0.95098, 0.00980], abs=1e-5)
    assert matrix[1, :3] == pytest.approx([0.04883, 0.94727, 0.00098], abs=1e-5)


def test_lbsa_favours_the_shortest_scale_around_a_change():
    weights = lbsa_weights(posteriors(25, (12, 25, 1)), 3)

    assert weights[:, 0] == pytest.approx([0.2] * 8 + [0.3, 0.4] + [0.5] * 5 + [0.4, 0.3] + [0.2] * 8)
    assert weights[[0, 12]] == pytest.approx(np.array([[0.2, 0.35, 0.45], [0.5, 0.27, 0.23]]))


@pytest.mark.parametrize(
    ("fusion", "weights"),
    [
        ("average", [1 / 3] * 3),
        ("weighted", [0.15, 0.3, 0.55]),
        ("two-scale", [0, 0.5, 0.5]),
        ("lbsa", [0.2, 0.35, 0.45]),
    ],
)
def test_fusion_weights(fusion, weights):
    scales = [Posteriors(np.eye(3)[[n] * (20 - window)], TimeGrid(1, window / 2)) for n, window in enumerate((3, 5, 8))]

    assert fuse(scales, fusion).values[4] == pytest.approx(weights)


def test_scales_are_aligned_by_their_centres():
    def ramp(window):
        centres = np.arange(21 - window) + window / 2
        return Posteriors(np.column_stack([centres / 20, 1 - centres / 20]), TimeGrid(1, window / 2))

    assert fuse([ramp(3), ramp(8)], "average").values[3:-3] == pytest.approx(ramp(3).values[3:-3])


def test_filters_by_hand():
    values = np.array([[3.0], [0], [0], [6], [6]])

    assert moving_mean(values, 3)[:, 0] == pytest.approx([2, 1, 2, 4, 6])
    assert moving_median(values, 3)[:, 0].tolist() == [0, 0, 0, 6, 6]


@given(seeds, st.integers(1, 6))
def test_viterbi_finds_the_best_of_all_paths(seed, steps):
    rng = np.random.default_rng(seed)
    scores, moves = rng.normal(size=(steps, 3)), rng.normal(size=(3, 3))

    firsts, states = viterbi(scores, moves)

    def score(path):
        return scores[range(steps), path].sum() + moves[path[:-1], path[1:]].sum()

    best = max(map(list, product(range(3), repeat=steps)), key=score)
    assert states.repeat(np.diff(firsts, append=steps)).tolist() == best


@given(seeds, st.integers(1, 7), st.integers(2, 4))
def test_the_duration_decoder_finds_the_best_of_all_runs(seed, steps, reach):
    rng = np.random.default_rng(seed)
    sums = np.vstack([np.zeros(2), rng.normal(size=(steps, 2)).cumsum(axis=0)])
    by_length, moves = rng.normal(size=(2, reach)), rng.normal(size=(2, 2))

    def score(firsts, states):
        runs = zip(pairwise([*firsts, steps]), states, strict=True)
        own = sum(sums[b, s] - sums[a, s] + by_length[s, max(reach - (b - a), 0)] for (a, b), s in runs)
        return own + sum(moves[pair] for pair in pairwise(states))

    cuts = ([0, *np.flatnonzero(marks) + 1] for marks in product((0, 1), repeat=steps - 1))
    best = max(score(firsts, states) for firsts in cuts for states in product((0, 1), repeat=len(firsts)))
    assert score(*_best_runs(sums, by_length, moves)) == pytest.approx(best)


def test_learnt_durations_keep_touching_repetitions_apart_and_long_bouts_whole():
    series = [Segment(10 * n, 10 * n + 10, "a") for n in range(30)]
    policy = Policy(
        decoder="durations", habits=learn_class_priors([series, [Segment(0, 10, "b"), Segment(50, 60, "b")]])
    )

    found = spans(policy, 1000, (20, 220, 1), (300, 900, 2))

    assert found == [*([start, start + 10] for start in range(20, 220, 10)), [300, 900]]
    assert spans(Policy(), 1000, (20, 220, 1)) == [[20, 220]]


def test_a_timeline_keeps_touching_detections_and_drops_the_one_that_covers_both():
    found = ScoredSpans.of([(0, 10.4, 0, 0.8), (10, 20, 0, 0.8), (0, 20, 0, 0.7), (30, 40, 0, 0.05)])

    timeline = best_timeline(found, np.ones((4, 2)), np.zeros((1, 1)), 0.3)

    assert timeline.spans == pytest.approx(np.array([[0, 10.2], [10.2, 20]]))
    # Odds of 4, 4 and 7/3: the chains weigh 1 + 4 + 4 + 16 + 7/3, and 20 of that holds the first.
    assert timeline.confidence == pytest.approx([20 / (25 + 7 / 3)] * 2)


def test_the_usual_order_settles_a_close_call():
    found = ScoredSpans.of([(0, 10, 0, 0.99), (10, 20, 1, 0.6), (10, 20, 2, 0.7)])
    order = np.array([[0, 1.0, -1], [0, 0, 0], [0, 0, 0]])

    assert [best_timeline(found, np.ones((3, 2)), weight * order, 0.3).labels[1] for weight in (0, 1)] == [2, 1]


def test_a_class_that_repeats_gains_little_from_it_and_its_rivals_lose():
    priors = learn_class_priors([[Segment(n, n + 1, name) for n in range(30)] for name in "abcde"])

    scores = order_scores(priors, "abcde")

    assert scores[0, 1] < -3 < 0 < scores[0, 0] < 0.5


def test_snap_follows_the_signal_and_restores_an_inverted_record():
    times = np.arange(1000) / 10
    magnitude, grid = np.tanh(times - 30) - 2 * np.tanh(times - 70), TimeGrid(10, 0)

    assert stages.snap(ScoredSpans.of([(24, 80, 0, 1)]), magnitude, grid, 15).spans[0] == pytest.approx([30, 70])
    assert stages.snap(ScoredSpans.of([(65, 75, 0, 1)]), magnitude, grid, 15).spans.tolist() == [[65, 75]]


def test_overlaps_and_top_k_by_hand():
    records = ScoredSpans.of([(0, 10, 0, 0.5), (8, 20, 1, 0.9), (18, 30, 1, 0.1), (28, 40, 2, 0.2), (50, 60, 1, 0.8)])

    resolved = stages.resolve_overlaps(records)

    assert resolved.rows() == [[0, 9, 0, 0.5], [9, 30, 1, 0.9], [30, 40, 2, 0.2], [50, 60, 1, 0.8]]
    assert stages.top_k(resolved, 3).confidence.tolist() == [0.5, 0.9, 0.2]


@given(seeds, st.integers(1, 80), st.sampled_from(["viterbi", "durations"]), st.sampled_from([None, 0, 1.5, 9]))
def test_records_are_in_order_inside_the_recording_and_never_overlap(seed, steps, decoder, padding):
    rng = np.random.default_rng(seed)
    scales = [Scale(values=rng.dirichlet([0.2] * 6, steps), window=window) for window in (1, 2)]
    priors = learn_class_priors([[Segment(0, 3, "a"), Segment(3, 6, "a"), Segment(6, 7, "b")]])
    policy = Policy(decoder=decoder, habits=priors, padding=padding, merge_gap=seed % 3, mean_seconds=seed % 4)

    found = records_of(given_evidence(scales, CLASSES), policy)

    assert (np.diff([0, *found.spans.ravel(), steps + 1]) >= 0).all()
    assert (np.diff(found.spans) > 0).all()
    assert ((found.confidence >= 0) & (found.confidence <= 1)).all()


@given(seeds, st.integers(0, 40))
def test_a_timeline_of_any_detections_has_no_overlaps(seed, count):
    rng = np.random.default_rng(seed)
    edges = rng.uniform(0, 50, (count, 1)) + rng.exponential(5, (count, 1)) * [0, 1]
    found = ScoredSpans(edges, rng.integers(3, size=count), rng.random(count))

    timeline = best_timeline(found, rng.random((count, 2)), rng.normal(size=(3, 3)), 0.1)

    assert (np.diff(timeline.spans.ravel()) >= 0).all()
    assert (timeline.confidence > 0.1).all()


def test_a_fitted_policy_beats_the_default_on_new_recordings():
    def noisy(seed):
        rng = np.random.default_rng(seed)
        runs = [(60 * n + 10, 60 * n + 10 + rng.integers(25, 40), rng.integers(1, 6)) for n in range(8)]
        values = posteriors(500, *runs)
        values[wrong] = posteriors(500, *((n, n + 1, rng.integers(6)) for n in range(500)))[wrong] ** 3
        found = given_evidence([Scale(values=values / values.sum(axis=1, keepdims=True))], CLASSES)
        return Labelled(found, [Segment(first, stop, CLASSES[state]) for first, stop, state in runs])

    wrong = np.random.default_rng(0).random(500) < 0.15
    new = [noisy(3), noisy(4)]

    assert score_policy(new, Policy()).f1 < 0.5 < 0.9 < score_policy(new, fit_posterior_policy([noisy(1), noisy(2)])).f1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"posteriors": [{"values": []}]}, "no rows"),
        ({"posteriors": [{"values": [[2.0, -1.0]]}]}, "softmax"),
        ({"posteriors": [{"values": [[0.5, np.nan]]}]}, "NaN"),
        ({"posteriors": [{"values": [[1, 0]]}] * 2}, "same window"),
        ({"posteriors": [{"values": [[1, 0]]}], "classes": ["a", "a"]}, "its own name"),
        ({"policy": {"min_lenght": 3}}, "min_lenght: there is no such field"),
        ({"policy": {"self": 1}}, "self: there is no such field"),
        ({"preset": "best"}, "source-relaxed"),
    ],
)
def test_bad_options_name_their_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        parse(Records, fields)
