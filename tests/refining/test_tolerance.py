"""Working out an annotator's error, on generated timelines whose evidence is as good as it claims to be."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plr import InputError
from plr.core.segments import tiou
from plr.metrics.refinement import roughen
from plr.refining import posterior
from plr.refining.annotator import estimate, tolerance_for
from plr.refining.posterior import decide
from plr.refining.rough import OFFSETS, EdgeEvidence, Rough
from plr.schemas.base import parse
from plr.schemas.tasks import RefineOptions
from plr.schemas.tolerance import Tolerance


def timeline(rng, count=400, touching=0.6, spread=0.5):
    lengths = 10 * np.exp(rng.normal(0, spread, count))
    ends = np.cumsum(lengths + rng.exponential(8, count) * (rng.random(count) > touching))
    return np.column_stack([ends - lengths, ends])


def observed(rng, true, given, *, blur=None, labels=None):
    """With a `blur`, a model sees each true edge with that error, in lengths. Without, there is no evidence."""
    curves = np.zeros((len(given), 2, len(OFFSETS)))
    if blur:
        seen = (true - given) / np.diff(given) + rng.normal(0, blur, true.shape)
        curves = np.maximum(-(((OFFSETS - seen[..., None]) / blur) ** 2) / 2, -12)
    unknown = np.tile([0, np.inf], (len(given), 1))
    evidence = EdgeEvidence(given, curves, unknown, np.full(given.shape, 0.004), 1.0 if blur else None)
    return Rough(given, np.arange(len(given)) if labels is None else labels, evidence)


def noisy(true, errors_s):
    return roughen(true, errors_s / np.diff(true), (-np.inf, np.inf))


def refined(rough, told="auto"):
    used = tolerance_for(rough, told)[1]
    return decide(rough, used).spans if used.moves else rough.spans


def gain(true, rough, told="auto"):
    return tiou(refined(rough, told), true).mean() - tiou(rough.spans, true).mean()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("blur", [None, 0.06])
@pytest.mark.parametrize("share", [0.05, 0.1, 0.2])
def test_an_error_that_grows_with_the_length_is_measured_and_lessened(rng, share, blur):
    true = timeline(rng)
    rough = observed(rng, true, noisy(true, rng.normal(0, share, true.shape) * np.diff(true)), blur=blur)

    found = estimate([rough])

    assert np.hypot(found.share, found.seconds / 10) == pytest.approx(share, rel=0.3)
    assert gain(true, rough) > share / 8


def test_an_error_in_seconds_with_heavy_tails_is_told_apart(rng):
    true = timeline(rng, spread=0.8)

    found = estimate([observed(rng, true, noisy(true, 0.5 * rng.standard_t(2, true.shape)), blur=0.03)])

    assert (found.share, found.seconds) == pytest.approx((0, 0.5), abs=0.2)
    assert found.tails > 0
    assert "whatever the length; a few are off by far more" in found.summary


def test_a_habit_is_found_and_taken_out(rng):
    true = timeline(rng, touching=0)
    rough = observed(rng, true, noisy(true, rng.normal([0.8, -0.5], 0.4, true.shape)), blur=0.06)

    summary = estimate([rough]).summary

    assert "late; ends tend to be" in summary
    assert summary.endswith("early.")
    assert abs((refined(rough) - true).mean(axis=0)).max() < 0.2


@pytest.mark.parametrize("blur", [None, 0.03, 0.15])
@pytest.mark.parametrize("touching", [0, 0.6, 1])
def test_exact_labels_stay(rng, touching, blur):
    true = timeline(rng, touching=touching)

    assert not estimate([observed(rng, true, true, blur=blur)]).moves


def test_tidy_labels_are_no_proof_of_exact_ones(rng):
    true = timeline(rng, touching=1, spread=0.2)
    cuts = np.append(true[:, 0], true[-1, 1]) + rng.normal(0, 1, len(true) + 1)
    rough = observed(rng, true, np.column_stack([cuts[:-1], cuts[1:]]), blur=0.05)

    spans = refined(rough)

    assert gain(true, rough) > 0.05
    assert spans[1:, 0].tolist() == spans[:-1, 1].tolist()


@pytest.mark.parametrize("share", [0, 0.1])
def test_classes_that_run_side_by_side_are_not_pushed_apart(rng, share):
    true = np.concatenate([timeline(rng, 200, touching=1), timeline(rng, 200, touching=1)])
    given = noisy(true, rng.normal(0, share, true.shape) * np.diff(true))

    assert gain(true, observed(rng, true, given, labels=np.repeat([0, 1], 200))) >= share / 5


def test_a_few_real_overlaps_do_not_make_exact_labels_rough(rng):
    true = timeline(rng, touching=0)
    true[::25, 1] = true[1::25, 0] + rng.uniform(0, 2, len(true[::25]))

    assert not estimate([observed(rng, true, true)]).moves


@pytest.mark.parametrize("blur", [None, 0.1])
@pytest.mark.parametrize("frame_s", [0.001, 0.04])
def test_end_frames_that_are_counted_inclusively_are_no_error(rng, frame_s, blur):
    true = timeline(rng)

    assert not estimate([observed(rng, true, true + np.array([0, frame_s]), blur=blur)]).moves


def test_a_partly_labelled_timeline_is_not_closed_up(rng):
    true = timeline(rng, 800, touching=1)[rng.random(800) < 0.4]

    assert gain(true, observed(rng, true, noisy(true, rng.normal(0, 0.1, true.shape) * np.diff(true)))) > 0.005


def test_the_rhythm_of_repetitions_helps(rng):
    true = timeline(rng, touching=1, spread=0.03)
    given = noisy(true, rng.normal(0, 2, true.shape))

    repeated, unrelated = (observed(rng, true, given, labels=labels) for labels in (np.zeros(400, int), None))

    assert gain(true, repeated) > gain(true, unrelated) + 0.01


@pytest.mark.parametrize("touching", [0, 0.6])
def test_a_corrected_recording_in_a_rough_file_stays(rng, touching):
    true = timeline(rng)
    shared = estimate([observed(rng, true, noisy(true, rng.normal(0, 1, true.shape)))])

    corrected = timeline(rng, 30, touching)

    assert shared.moves
    assert gain(corrected, observed(rng, corrected, corrected), shared) == 0


def test_one_candidate_gets_the_usual_error_and_follows_only_strong_evidence(rng):
    true, given = np.array([[11.5, 21.5]]), np.array([[10.0, 20.0]])

    sure, blind = observed(rng, true, given, blur=0.01), observed(rng, true, given)

    assert estimate([sure]).share == 0.1
    assert refined(sure) == pytest.approx(true, abs=0.3)
    assert refined(blind) == pytest.approx(given, abs=0.2)
    assert decide(blind, estimate([blind])).std == pytest.approx(np.ones((1, 2)), abs=0.2)


def test_stretches_give_the_result_of_the_whole(rng, monkeypatch):
    true = timeline(rng)
    rough = observed(rng, true, noisy(true, rng.normal(0, 1, true.shape)), blur=0.1, labels=np.arange(400) % 2)
    whole = refined(rough)

    monkeypatch.setattr(posterior, "_STRETCH", 50)

    assert refined(rough) == pytest.approx(whole, abs=1e-3)


odd_spans = st.tuples(st.floats(0, 1e4), st.floats(-6, 4)).map(lambda s: (s[0], s[0] + 10 ** s[1]))
told = st.just("auto") | st.floats(0, 1) | st.builds(Tolerance, seconds=st.floats(1e-9, 1e6), tails=st.floats(0, 1))


@pytest.mark.filterwarnings("error")
@given(st.lists(odd_spans, min_size=1, max_size=16), told, st.sampled_from([None, 0.05]))
def test_any_labels_give_finite_edges_and_a_tolerance_that_can_be_passed_back(spans, told, blur):
    rng, spans = np.random.default_rng(0), np.array(spans)
    rough = observed(rng, spans + 0.1 * np.diff(spans), spans, blur=blur, labels=np.arange(len(spans)) % 2)

    found, result = estimate([rough], told), refined(rough, told)

    assert np.isfinite(result).all()
    for form in (str(found), found.model_dump()):
        assert refined(rough, parse(RefineOptions, {"tolerance": form}).tolerance).tolist() == result.tolist()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("rough", "give auto, a number"),
        (True, "not true or false"),
        ("share=0.1,share=0.2", "comes twice"),
        ("sekonds=1", "tolerance.sekonds: there is no such field"),
        ({"late_start": 1}, "no effect without share or seconds"),
    ],
)
def test_a_bad_tolerance_is_refused_with_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        parse(RefineOptions, {"tolerance": given})
