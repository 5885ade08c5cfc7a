"""Fitting confidence: logistic regression on a few videos, whose examples are many but far from independent."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.core.segments import RIGHT_TIOU
from plr.engine.manifest import Calibration, Logistic
from plr.metrics.matching import match_table
from plr.metrics.refinement import auroc, calibration_error, is_right, roughen
from plr.refining.candidates import Moved
from plr.schemas.models import ConfidenceReport
from plr_train.stages.held_out import HeldOut

# One video's confidence logits [N, S], and whether each segment is right [N].
Examples = tuple[FloatArray, NDArray[np.bool_]]

# A video counts as at most this many examples.
_A_VIDEO = 40
# Precisions of the Gaussian priors. It takes many videos to change how the kinds of logit are weighed
# against each other, and few to change how bold the result is.
_WEIGHT_PULL, _SLOPE_PULL, _BIAS_PULL = 400.0, 4.0, 2.0
# One odd video must not be able to flatten confidence or turn it upside down.
_SLOPES = (0.6, 4.0)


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


def joined(videos: Sequence[Examples]) -> Examples:
    return np.concatenate([logits for logits, _ in videos]), np.concatenate([right for _, right in videos])


def fit_logistic(videos: Sequence[Examples], prior: Logistic) -> Logistic:
    confidence_logits, right = joined(videos)
    worth = np.concatenate([np.full(len(r), min(1, _A_VIDEO / max(len(r), 1))) for _, r in videos])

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
        moved = item.pipeline.move(item.video, spans, labels, error, evidence_scale)
        yield moved.confidence_logits, is_right(item.overlaps(moved))
    # Callers also send a detector's output, whose mistakes look far more like the real thing.
    best = found.take(slice(2 * len(item.labels)))
    yield best.confidence_logits[:, :-1], is_right(item.overlaps(best))


def _cross_fitted(videos: Sequence[Examples], prior: Logistic) -> Examples:
    """Each half of the videos, scored by a fit on the other half."""
    halves = [half for half in (videos[::2], videos[1::2]) if half]
    fits = [fit_logistic(half, prior) for half in halves[::-1]] if len(halves) == 2 else [prior]
    return joined([(fit(logits), right) for fit, half in zip(fits, halves, strict=True) for logits, right in half])


def fit_confidence(held: Sequence[HeldOut], start: Calibration, classes: int) -> tuple[Calibration, ConfidenceReport]:
    rng = np.random.default_rng(0)
    given, found = [], []
    for item in held:
        moved = item.pipeline.find(item.video)
        # A second detection of one segment is wrong.
        found.append((moved.confidence_logits, match_table(item.overlaps(moved), RIGHT_TIOU)))
        if len(item.labels):
            given.append(joined(list(_candidates(item, moved, start.evidence_scale, classes, rng))))
    confidence_logits, right = joined(found)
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
