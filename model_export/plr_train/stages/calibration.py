"""All that is fitted and measured on held-out videos, once the networks are trained."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.core.segments import RIGHT_TIOU, tiou
from plr.engine.evidence import own_evidence
from plr.engine.latent import Latent
from plr.engine.manifest import Calibration, Logistic, ModelSpec
from plr.engine.pipeline import Pipeline
from plr.metrics.refinement import auroc, calibration_error, change_in_tiou, is_right, roughen
from plr.metrics.scores import match_table
from plr.refining.candidates import Moved
from plr.schemas.models import ConfidenceReport, EdgeReport, RecordReport, Report
from plr.schemas.tasks import DEFAULT_TOLERANCE
from plr.timeline.fit import Labelled, fit_policy, score_policy, values_to_try
from plr.timeline.layer import as_segments
from plr.timeline.stages import ScoredSpans
from plr_train.model import DETECTORS
from plr_train.stages.held_out import HeldOut

# A timeline has no second detections to keep out, so its floor starts below the threshold of `detect`.
_OF_THRESHOLD = 0.75
# A few held-out videos that went badly must not open the floor to everything.
_LOWEST_START = 0.25
_EVIDENCE_SCALES = (0.25, 0.5, 0.7, 0.85, 1.0)
# No scale is chosen that takes exact labels below this mean tIoU.
_EXACT_FLOOR = 0.95
# The errors that labels are tried with. Exact labels get the default tolerance; the others, their own.
_ERRORS = (0.0, 0.1, 0.2)
# Rough copies of segments are drawn, in all, up to about this number.
_COPIES = 400
_COVERED, _COVERING_STDS = 0.9, 1.645
# A video counts as at most this many examples.
_EXAMPLES_A_VIDEO = 40
# Precisions of the Gaussian priors. It takes many videos to change how the kinds of logit are weighed
# against each other, and few to change how bold the result is.
_WEIGHT_PULL, _SLOPE_PULL, _BIAS_PULL = 400.0, 4.0, 2.0
# One odd video must not be able to flatten confidence or turn it upside down.
_SLOPES = (0.6, 4.0)

# One video's confidence logits [N, S], and whether each segment is right [N].
Examples = tuple[FloatArray, NDArray[np.bool_]]


def calibrate(for_edges: Sequence[HeldOut], for_confidence: Sequence[HeldOut], spec: ModelSpec) -> ModelSpec:
    """Fit all but the evidence scale, which `spec` has already, and add the report. Either list may be empty."""
    if for_confidence:
        policy = DETECTORS[spec.detector].fit_policy(_with_truth(for_confidence, spec), spec.policy)
        spec = spec.model_copy(update={"policy": policy})

    for_edges = [item for item in for_edges or for_confidence if len(item.labels)]
    evidence_scale = spec.calibration.evidence_scale
    std_scale, edges = _measure_edges(for_edges, evidence_scale) if for_edges else (1.0, [])
    calibration, confidence, records = spec.calibration.model_copy(update={"std_scale": std_scale}), None, None

    if has_labels := any(len(item.labels) for item in for_confidence):
        calibration, confidence = _fit_confidence(_with_spec(for_confidence, spec), calibration, len(spec.classes))
    spec = spec.model_copy(update={"calibration": calibration})

    floor = max(round(_OF_THRESHOLD * calibration.min_confidence, 2), _LOWEST_START)
    policy = spec.policy.changed(min_confidence=floor)
    if has_labels:
        recordings = _with_truth(for_confidence, spec)
        policy = fit_policy(recordings, policy, values_to_try(policy, recordings))
        counts = score_policy(recordings, policy)
        records = RecordReport(micro_f1=counts.f1, matched_iou=counts.matched_iou)

    report = Report(
        videos=len(for_edges),
        segments=sum(len(item.labels) for item in for_edges),
        moves_edges=evidence_scale > 0,
        edges=edges,
        confidence=confidence,
        records=records,
    )
    return spec.model_copy(update={"policy": policy, "report": report})


def _with_spec(held: Sequence[HeldOut], spec: ModelSpec) -> list[HeldOut]:
    """The same videos and networks, with what has been fitted since."""
    videos = (replace(item.video, pipeline=Pipeline(item.video.pipeline.network, spec)) for item in held)
    return [replace(item, video=video) for item, video in zip(held, videos, strict=True)]


def _with_truth(held: Sequence[HeldOut], spec: ModelSpec) -> list[Labelled]:
    truths = (as_segments(ScoredSpans(item.spans_s, item.labels, item.labels * 0.0), spec.classes) for item in held)
    return [Labelled(own_evidence(item.video), t) for item, t in zip(_with_spec(held, spec), truths, strict=True)]


class _Trial(NamedTuple):
    """Rough copies of all held-out segments, refined. Arrays are [copies, segments, 2]."""

    truth: FloatArray
    before: FloatArray
    after: FloatArray
    std: FloatArray


def _refine_rough_copies(held: Sequence[HeldOut], error: float, evidence_scale: float) -> _Trial:
    rng = np.random.default_rng(0)
    copies = min(math.ceil(_COPIES / sum(len(item.labels) for item in held)), 8) if error else 1
    columns = []
    for item in held:
        truth = np.tile(item.spans_s, (copies, 1))
        before = roughen(truth, error * rng.standard_normal(truth.shape), item.video.extent)
        labels = np.tile(item.labels, copies)
        moved = item.video.pipeline.move(item.video, before, labels, error or DEFAULT_TOLERANCE, evidence_scale)
        columns.append([array.reshape(copies, -1, 2) for array in (truth, before, moved.spans, moved.std)])
    return _Trial(*(np.concatenate(column, axis=1) for column in zip(*columns, strict=True)))


def _surely_above_zero(gains: FloatArray) -> bool:
    """By two and a half standard errors, and by enough to matter."""
    return len(gains) > 2 and bool(gains.mean() > max(2.5 * gains.std(ddof=1) / math.sqrt(len(gains)), 0.002))


def _with_shifted_features(item: HeldOut) -> HeldOut:
    """The same labels on features from elsewhere in the video, which can say nothing about them."""
    latent = item.video.latent.whole()
    rolled = np.roll(latent, round(0.37 * len(latent)), axis=0)
    shifted = Latent(len(rolled), rolled.shape[1], reach=None, encode=lambda _: rolled)
    return replace(item, video=replace(item.video, latent=shifted))


def choose_evidence_scale(held: Sequence[HeldOut]) -> float:
    """The scale on edge evidence that refines best, or 0 if the features are not what helps."""
    if not (held := [item for item in held if len(item.labels)]):
        return 0.0

    def scores(videos: Sequence[HeldOut], scale: float) -> FloatArray:
        """[errors, segments]: the mean tIoU after refining"""
        trials = (_refine_rough_copies(videos, error, scale) for error in _ERRORS)
        return np.array([tiou(trial.after, trial.truth).mean(axis=0) for trial in trials])

    tried = {scale: scores(held, scale) for scale in _EVIDENCE_SCALES}
    # Harm to exact labels counts too, but less: the caller has said that the labels are rough.
    merit = {scale: np.average(values, axis=0, weights=(0.1, 1, 1)) for scale, values in tried.items()}
    gentle = [scale for scale, values in tried.items() if values[0].mean() >= _EXACT_FLOOR] or [_EVIDENCE_SCALES[0]]
    best = max(gentle, key=lambda scale: merit[scale].mean())
    # Stay as near to what the cue networks learnt as the few held-out videos allow.
    best = max(scale for scale in gentle if not _surely_above_zero(merit[best] - merit[scale]))
    over_input = (tried[best] - scores(held, 0.0))[1:]
    over_chance = (tried[best] - scores([_with_shifted_features(item) for item in held], best))[1:]
    helps = all(_surely_above_zero(gains.mean(axis=0)) for gains in (over_input, over_chance))
    return best if helps and over_input.mean(axis=1).min() > 0 else 0.0


def _measure_edges(held: Sequence[HeldOut], evidence_scale: float) -> tuple[float, list[EdgeReport]]:
    """-> the factor that makes 1.645 standard deviations cover nine errors in ten, and what refining does"""
    trials = [_refine_rough_copies(held, error, evidence_scale) for error in _ERRORS]
    misses = np.concatenate([(abs(t.after - t.truth) / np.maximum(t.std, 1e-9)).ravel() for t in trials[1:]])
    scale = float(np.clip(np.quantile(misses, _COVERED) / _COVERING_STDS, 0.5, 20))
    changes = (change_in_tiou(trial.truth, trial.before, trial.after) for trial in trials)
    return scale, [EdgeReport(error=error, **dict(change)) for error, change in zip(_ERRORS, changes, strict=True)]


def uncalibrated(refiner: str) -> Calibration:
    """Where the fits start from, and what stands where there is nothing to fit on."""
    # In the refiner's order: class, overlap, then the rows' class, their edges, likeness, length.
    # Overlap counts against a given candidate because, the class's chance aside, it hints at a wrong label.
    count = 2 if refiner == "paper" else 6
    return Calibration(
        evidence_scale=1.0,
        std_scale=1.0,
        refined=Logistic(weights=(0.12, -0.15, 0.0, 0.15, 0.25, 0.2)[:count], bias=1.8),
        detected=Logistic(weights=(*(0.08, 0.2, 0.0, 0.15, 0.3, 0.3)[:count], 0.5), bias=0.3),
        min_confidence=0.3,
    )


def _joined(videos: Sequence[Examples]) -> Examples:
    return np.concatenate([logits for logits, _ in videos]), np.concatenate([right for _, right in videos])


def fit_logistic(videos: Sequence[Examples], prior: Logistic) -> Logistic:
    """Logistic regression on a few videos, whose examples are many but far from independent."""
    confidence_logits, right = _joined(videos)
    worth = np.concatenate([np.full(len(r), min(1, _EXAMPLES_A_VIDEO / max(len(r), 1))) for _, r in videos])

    def solve(inputs: FloatArray, start: Sequence[float], pull: Sequence[float]) -> FloatArray:
        """The most probable coefficients, the bias last, by Newton's method with short steps."""
        design, found = np.column_stack([inputs, np.ones(len(inputs))]), np.array(start)
        for _ in range(60):
            chance = Logistic(weights=tuple(found), bias=0)(design)
            gradient = design.T @ (worth * (chance - right)) + pull * (found - start)
            step = np.linalg.solve(design.T * (worth * chance * (1 - chance)) @ design + np.diag(pull), gradient)
            found = found - step / max(1.0, 4 * np.abs(step).max())
        return found

    fitted = solve(confidence_logits, [*prior.weights, prior.bias], [_WEIGHT_PULL] * len(prior.weights) + [_BIAS_PULL])
    logit = (confidence_logits @ fitted[:-1] + fitted[-1])[:, None]
    slope = float(np.clip(solve(logit, [1, 0], [_SLOPE_PULL, _BIAS_PULL])[0], *_SLOPES))
    shift = solve(logit, [slope, 0], [1e9, _BIAS_PULL])[1]
    return Logistic(weights=tuple((slope * fitted[:-1]).tolist()), bias=float(slope * fitted[-1] + shift))


def _candidates(
    item: HeldOut, found: Moved, evidence_scale: float, classes: int, rng: np.random.Generator
) -> Iterator[Examples]:
    """Rough true segments, as many again that have another class or lie anywhere, and the best detections."""
    first, last = item.video.extent
    for error in (0.1, 0.2) * 2:
        rough = roughen(item.spans_s, error * rng.standard_normal(item.spans_s.shape), item.video.extent)
        lengths = np.diff(rough)
        anywhere = first + rng.random(lengths.shape) * (last - first - lengths) + lengths * np.array([0, 1])
        relabel = (rng.random(len(rough)) < 0.5) & (classes > 1)
        other = (item.labels + relabel * rng.integers(1, max(classes, 2), len(rough))) % classes
        spans = np.concatenate([rough, np.where(relabel[:, None], rough, anywhere)])
        labels = np.concatenate([item.labels, other])
        moved = item.video.pipeline.move(item.video, spans, labels, error, evidence_scale)
        yield moved.confidence_logits, is_right(item.overlaps(moved))
    # Callers also send a detector's output, whose mistakes look far more like the real thing.
    best = found.take(slice(2 * len(item.labels)))
    yield best.confidence_logits[:, :-1], is_right(item.overlaps(best))


def _cross_fitted(videos: Sequence[Examples], prior: Logistic) -> Examples:
    """Each half of the videos, scored by a fit on the other half."""
    halves = [half for half in (videos[::2], videos[1::2]) if half]
    fits = [fit_logistic(half, prior) for half in halves[::-1]] if len(halves) == 2 else [prior]
    return _joined([(fit(logits), right) for fit, half in zip(fits, halves, strict=True) for logits, right in half])


def _fit_confidence(held: Sequence[HeldOut], start: Calibration, classes: int) -> tuple[Calibration, ConfidenceReport]:
    rng = np.random.default_rng(0)
    given, found = [], []
    for item in held:
        moved = item.video.pipeline.find(item.video)
        # A second detection of one segment is wrong.
        found.append((moved.confidence_logits, match_table(item.overlaps(moved), RIGHT_TIOU)))
        if len(item.labels):
            given.append(_joined(list(_candidates(item, moved, start.evidence_scale, classes, rng))))
    confidence_logits, right = _joined(found)
    detected = fit_logistic(found, start.detected)

    hits = right[np.argsort(-detected(confidence_logits))].cumsum()
    true_count = sum(len(item.labels) for item in held)
    best_f1 = float(np.max(2 * hits / (np.arange(1, len(hits) + 1) + true_count), initial=0))
    # For true probabilities, F1 peaks at a threshold of half its best value.
    # That is far steadier on a few videos than the place of the peak itself.
    threshold = round(max(best_f1 / 2, 0.1), 2)
    chance, outcome = _cross_fitted(found, start.detected)
    kept = chance >= threshold
    fitted = {"refined": fit_logistic(given, start.refined), "detected": detected, "min_confidence": threshold}
    report = ConfidenceReport(
        videos=len(held),
        calibration_error=calibration_error(chance, outcome),
        calibration_error_kept=calibration_error(chance[kept], outcome[kept]) if kept.any() else None,
        auroc=auroc(*_cross_fitted(given, start.refined)),
        detection_f1=best_f1,
    )
    return start.model_copy(update=fitted), report
