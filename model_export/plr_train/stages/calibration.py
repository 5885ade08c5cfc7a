"""All that is fitted and measured on held-out videos, once the networks are trained."""

from collections.abc import Iterator, Sequence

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

# A detection's chance by itself and among its rivals count alike. They rest on the same evidence, so after the first
# has been fitted their mean is too bold. A second fit on the same few videos makes that worse, so it is tempered.
IN_CONTEXT, _TEMPERED = Logistic(weights=(0.5, 0.5), bias=0.0), Logistic(weights=(0.42, 0.42), bias=-0.2)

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


def _cross_fitted(videos: Sequence[Examples], prior: Logistic) -> list[Logistic]:
    """For each video, a fit on the half of the videos that it is not in."""
    fits = [fit_logistic(videos[1 - half :: 2], prior) for half in range(2)] if len(videos) > 1 else [prior]
    return [fits[index % 2] for index in range(len(videos))]


def _detections(item: HeldOut, found: Moved, calibration: Calibration) -> Examples:
    """-> their confidence, the highest first, and whether each is right. A second detection of one segment is wrong."""
    (item,) = with_spec([item], item.video.pipeline.spec.model_copy(update={"calibration": calibration}))
    order = np.argsort(-(confidence := item.video.pipeline.confidence_in(found)), kind="stable")
    return confidence[order], match_table(item.overlaps(found.take(order)), RIGHT_TIOU)


def _fit_confidence(held: Sequence[HeldOut], start: Calibration, classes: int) -> tuple[Calibration, ConfidenceReport]:
    rng = np.random.default_rng(0)
    found = [(item, item.video.pipeline.find(item.video)) for item in held]
    alone = [(moved.confidence_logits, match_table(item.overlaps(moved), RIGHT_TIOU)) for item, moved in found]
    given = [_joined(list(_candidates(item, moved, classes, rng))) for item, moved in found if len(item.labels)]
    fits = {"refined": fit_logistic(given, start.refined), "detected": fit_logistic(alone, start.detected)}
    fitted = start.model_copy(update=fits | {"in_context": start.in_context and _TEMPERED})

    confidence, right = _joined([_detections(*each, fitted) for each in found])
    hits, true_count = right[np.argsort(-confidence)].cumsum(), sum(len(item.labels) for item in held)
    best_f1 = float(np.max(2 * hits / (np.arange(1, len(hits) + 1) + true_count), initial=0))
    # For true probabilities, F1 peaks at a threshold of half its best value.
    # That is far steadier on a few videos than the place of the peak itself.
    threshold = round(max(best_f1 / 2, 0.1), 2)

    blind = (fitted.model_copy(update={"detected": fit}) for fit in _cross_fitted(alone, start.detected))
    chance, outcome = _joined([_detections(*each, own) for each, own in zip(found, blind, strict=True)])
    kept, judges = chance >= threshold, zip(_cross_fitted(given, start.refined), given, strict=True)
    report = ConfidenceReport(
        videos=len(held),
        calibration_error=calibration_error(chance, outcome),
        calibration_error_kept=calibration_error(chance[kept], outcome[kept]) if kept.any() else None,
        auroc=auroc(*_joined([(fit(logits), own) for fit, (logits, own) in judges])),
        detection_f1=best_f1,
    )
    return fitted.model_copy(update={"min_confidence": threshold}), report
