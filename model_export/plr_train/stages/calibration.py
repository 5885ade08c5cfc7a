"""All that is fitted and measured on held-out videos, once the networks are trained."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.core.segments import RIGHT_TIOU
from plr.engine.evidence import own_evidence
from plr.engine.manifest import Calibration, Logistic, ModelSpec
from plr.metrics.refinement import auroc, calibration_error, is_right, roughen
from plr.metrics.scores import match_table
from plr.refining.candidates import Moved
from plr.schemas.models import ConfidenceReport, RecordReport, Report
from plr.timeline.fit import Labelled, fit_policy, score_policy, values_to_try
from plr.timeline.layer import as_segments
from plr.timeline.stages import ScoredSpans
from plr_train.model import DETECTORS
from plr_train.stages.edge_calibration import measure_edges
from plr_train.stages.held_out import HeldOut, with_spec

# A timeline has no second detections to keep out, so its floor starts below the threshold of `detect`.
_OF_THRESHOLD = 0.75
# A few held-out videos that went badly must not open the floor to everything.
_LOWEST_START = 0.25
# A video counts as at most this many examples.
_EXAMPLES_A_VIDEO = 40
# Precisions of the Gaussian priors. It takes many videos to change how the kinds of logit are weighed
# against each other, and few to change how bold the result is.
_WEIGHT_PULL, _SLOPE_PULL, _BIAS_PULL = 400.0, 4.0, 2.0
# One odd video must not be able to flatten confidence or turn it upside down.
_SLOPES = (0.6, 4.0)

# Where the fit of a detection's chance among the others starts. It is made on those that people may come to see.
IN_CONTEXT, _WORTH_SEEING = Logistic(weights=(0.5, 0.5), bias=0.0), 0.1

# One video's confidence logits [N, S], and whether each segment is right [N].
Examples = tuple[FloatArray, NDArray[np.bool_]]


def calibrate(for_edges: Sequence[HeldOut], for_confidence: Sequence[HeldOut], spec: ModelSpec) -> ModelSpec:
    """Fit all but the evidence scale, which `spec` has already, and add the report. Either list may be empty."""
    if for_confidence:
        policy = DETECTORS[spec.detector].fit_policy(_with_truth(for_confidence, spec), spec.policy)
        spec = spec.model_copy(update={"policy": policy})

    for_edges = [item for item in for_edges or for_confidence if len(item.labels)]
    calibration, edges = measure_edges(for_edges, spec) if for_edges else (spec.calibration, [])
    confidence, records = None, None

    if has_labels := any(len(item.labels) for item in for_confidence):
        calibration, confidence = _fit_confidence(with_spec(for_confidence, spec), calibration, len(spec.classes))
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
        moves_edges=calibration.evidence_scale > 0,
        edges=edges,
        confidence=confidence,
        records=records,
    )
    return spec.model_copy(update={"policy": policy, "report": report})


def _with_truth(held: Sequence[HeldOut], spec: ModelSpec) -> list[Labelled]:
    truths = (as_segments(ScoredSpans(item.spans_s, item.labels, item.labels * 0.0), spec.classes) for item in held)
    return [Labelled(own_evidence(item.video), t) for item, t in zip(with_spec(held, spec), truths, strict=True)]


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


def _candidates(item: HeldOut, found: Moved, classes: int, rng: np.random.Generator) -> Iterator[Examples]:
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
        moved = item.video.pipeline.move(item.video, spans, labels, error, np.arange(len(spans)) < len(rough))
        yield moved.confidence_logits, is_right(item.overlaps(moved))
    # Callers also send a detector's output, whose mistakes look far more like the real thing.
    best = found.take(slice(2 * len(item.labels)))
    yield best.confidence_logits[:, :-1], is_right(item.overlaps(best))


def _fit_in_context(videos: Sequence[Examples]) -> Logistic:
    """The many hopeless detections would otherwise decide, and leave the few that are kept too bold or too shy."""
    seen = [IN_CONTEXT(logits) >= _WORTH_SEEING for logits, _ in videos]
    return fit_logistic(
        [(logits[own], right[own]) for (logits, right), own in zip(videos, seen, strict=True)], IN_CONTEXT
    )


def _cross_fitted(
    videos: Sequence[Examples], fit: Callable[[Sequence[Examples]], Logistic], prior: Logistic
) -> Examples:
    """Each half of the videos, scored by a fit on the other half."""
    halves = [half for half in (videos[::2], videos[1::2]) if half]
    fits = list(map(fit, halves[::-1])) if len(halves) == 2 else [prior]
    return _joined([(own(logits), right) for own, half in zip(fits, halves, strict=True) for logits, right in half])


def _fit_confidence(held: Sequence[HeldOut], start: Calibration, classes: int) -> tuple[Calibration, ConfidenceReport]:
    rng = np.random.default_rng(0)
    given, found, detections = [], [], [item.video.pipeline.find(item.video) for item in held]
    for item, moved in zip(held, detections, strict=True):
        # A second detection of one segment is wrong.
        found.append((moved.confidence_logits, match_table(item.overlaps(moved), RIGHT_TIOU)))
        if len(item.labels):
            given.append(_joined(list(_candidates(item, moved, classes, rng))))
    detected, among = fit_logistic(found, start.detected), list[Examples]()
    for item, moved in zip(held, detections, strict=True):
        logits = item.video.pipeline.context_logits(moved, detected(moved.confidence_logits))
        order = np.argsort(-IN_CONTEXT(logits), kind="stable")
        among.append((logits[order], match_table(item.overlaps(moved.take(order)), RIGHT_TIOU)))
    in_context = _fit_in_context(among)
    confidence_logits, right = _joined(among)

    hits = right[np.argsort(-in_context(confidence_logits))].cumsum()
    true_count = sum(len(item.labels) for item in held)
    best_f1 = float(np.max(2 * hits / (np.arange(1, len(hits) + 1) + true_count), initial=0))
    # For true probabilities, F1 peaks at a threshold of half its best value.
    # That is far steadier on a few videos than the place of the peak itself.
    threshold = round(max(best_f1 / 2, 0.1), 2)
    chance, outcome = _cross_fitted(among, _fit_in_context, IN_CONTEXT)
    kept = chance >= threshold
    fitted = {"refined": fit_logistic(given, start.refined), "detected": detected, "in_context": in_context}
    report = ConfidenceReport(
        videos=len(held),
        calibration_error=calibration_error(chance, outcome),
        calibration_error_kept=calibration_error(chance[kept], outcome[kept]) if kept.any() else None,
        auroc=auroc(*_cross_fitted(given, lambda half: fit_logistic(half, start.refined), start.refined)),
        detection_f1=best_f1,
    )
    return start.model_copy(update=fitted | {"min_confidence": threshold}), report
