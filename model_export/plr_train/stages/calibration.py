"""Calibration on labelled videos that the model being calibrated has not trained on.

Each fold is run through the service's own pipeline, by networks that were trained without it. The detector among them
may have learnt from pseudo-labels, whose teacher did see the fold.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import RIGHT_TIOU, class_overlaps, tiou
from plr.engine.latent import Latent
from plr.engine.manifest import Calibration, Logistic, ModelSpec
from plr.engine.pipeline import Encoded, Moved, Pipeline
from plr.metrics.detection import claims
from plr.metrics.refinement import auroc, calibration_error, change_in_tiou, is_right, roughen
from plr.schemas.models import ConfidenceReport, EdgeReport, Report
from plr.schemas.tasks import DEFAULT_TOLERANCE
from plr_train.data.video import LabelledVideo
from plr_train.model import Model, TorchNetwork
from plr_train.stages.logistic import Examples, fit_logistic, joined

_TRUSTS = (0.25, 0.5, 0.7, 0.85, 1.0)
# No trust is chosen that takes exact labels below this mean tIoU.
_EXACT_FLOOR = 0.95
# The errors that labels are tried with. Exact labels get the default tolerance; the others, their own.
_ERRORS = (0.0, 0.1, 0.2)
# Videos are used for each fold, and rough copies of segments drawn in all, up to about these numbers.
_VIDEOS, _COPIES = 16, 400
_COVERED, _COVERING_STDS = 0.9, 1.645


@dataclass(frozen=True)
class HeldOut:
    """A video, encoded by networks that have not trained on it."""

    video: Encoded
    spans: FloatArray  # in seconds
    labels: IntArray

    @property
    def pipeline(self) -> Pipeline:
        return self.video.made_by

    def overlaps(self, moved: Moved) -> FloatArray:
        return class_overlaps(moved.spans, moved.labels, self.spans, self.labels)


def some_of(videos: Sequence[LabelledVideo]) -> Sequence[LabelledVideo]:
    return videos[:: max(1, math.ceil(len(videos) / _VIDEOS))]


def hold_out(model: Model, spec: ModelSpec, videos: Sequence[LabelledVideo]) -> list[HeldOut]:
    pipeline = Pipeline(TorchNetwork(model), spec)
    return [
        HeldOut(pipeline.encode(video.read(), spec.grid), spec.grid.to_seconds(video.spans), video.labels)
        for video in some_of(videos)
    ]


def uncalibrated(refiner: str) -> Calibration:
    """Where the fits start from, and what stands where there is nothing to fit on."""
    # In the order of the refiner's support: class, overlap, then the rows' class, their edges, likeness, length.
    # Overlap counts against a given candidate because, the class's chance aside, it hints at a wrong label.
    count = 2 if refiner == "paper" else 6
    return Calibration(
        evidence_scale=1.0,
        std_scale=1.0,
        refined=Logistic(weights=(0.12, -0.15, 0.0, 0.15, 0.25, 0.2)[:count], bias=1.8),
        detected=Logistic(weights=(*(0.08, 0.2, 0.0, 0.15, 0.3, 0.3)[:count], 0.5), bias=0.3),
        min_confidence=0.3,
    )


@dataclass(frozen=True)
class _Trial:
    """Rough copies of all held-out segments, refined. Arrays are [copies, segments, 2]."""

    truth: FloatArray
    before: FloatArray
    after: FloatArray
    std: FloatArray

    @property
    def tiou(self) -> FloatArray:
        """After refining, for each segment."""
        return tiou(self.after, self.truth).mean(axis=0)


def _try(held: Sequence[HeldOut], error: float, evidence_scale: float) -> _Trial:
    rng = np.random.default_rng(0)
    copies = min(math.ceil(_COPIES / sum(len(item.labels) for item in held)), 8) if error else 1
    columns = []
    for item in held:
        truth = np.tile(item.spans, (copies, 1))
        before = roughen(truth, error * rng.standard_normal(truth.shape), item.video.extent)
        moved = item.pipeline.move(
            item.video, before, np.tile(item.labels, copies), error or DEFAULT_TOLERANCE, evidence_scale
        )
        columns.append(
            [array.reshape(copies, len(item.labels), 2) for array in (truth, before, moved.spans, moved.std)]
        )
    return _Trial(*(np.concatenate(column, axis=1) for column in zip(*columns, strict=True)))


def _surely_above_zero(gains: FloatArray) -> bool:
    """By two and a half standard errors, and by enough to matter."""
    return len(gains) > 2 and bool(gains.mean() > max(2.5 * gains.std(ddof=1) / math.sqrt(len(gains)), 0.002))


def _out_of_step(item: HeldOut) -> HeldOut:
    """The same labels on features from elsewhere in the video, which can say nothing about them."""
    latent = item.video.latent.whole()
    rolled = Latent.of(np.roll(latent, round(0.37 * len(latent)), axis=0))
    return replace(item, video=replace(item.video, latent=rolled))


def choose_evidence_scale(held: Sequence[HeldOut]) -> float:
    """The scale on edge evidence that refines best, or 0 if the features are not what helps."""
    if not (held := [item for item in held if len(item.labels)]):
        return 0.0

    def scores(videos: Sequence[HeldOut], evidence_scale: float) -> FloatArray:
        return np.array([_try(videos, error, evidence_scale).tiou for error in _ERRORS])

    tried = {evidence_scale: scores(held, evidence_scale) for evidence_scale in _TRUSTS}
    # Harm to exact labels counts too, but less: the caller has said that the labels are rough.
    merit = {
        evidence_scale: np.average(values, axis=0, weights=(0.1, 1, 1)) for evidence_scale, values in tried.items()
    }
    gentle = [evidence_scale for evidence_scale, values in tried.items() if values[0].mean() >= _EXACT_FLOOR] or [
        _TRUSTS[0]
    ]
    best = max(gentle, key=lambda evidence_scale: merit[evidence_scale].mean())
    # Stay as near to what the window networks learnt as the few held-out videos allow.
    best = max(
        evidence_scale for evidence_scale in gentle if not _surely_above_zero(merit[best] - merit[evidence_scale])
    )
    over_input = (tried[best] - scores(held, 0.0))[1:]
    over_chance = (tried[best] - scores([_out_of_step(item) for item in held], best))[1:]
    helps = all(_surely_above_zero(gains.mean(axis=0)) for gains in (over_input, over_chance))
    return best if helps and over_input.mean(axis=1).min() > 0 else 0.0


def measure_edges(held: Sequence[HeldOut], evidence_scale: float) -> tuple[float, list[EdgeReport]]:
    """-> the factor that makes 1.645 standard deviations cover nine errors in ten, and what refining does"""
    trials = [_try(held, error, evidence_scale) for error in _ERRORS]
    misses = np.concatenate([(abs(t.after - t.truth) / np.maximum(t.std, 1e-9)).ravel() for t in trials[1:]])
    scale = float(np.clip(np.quantile(misses, _COVERED) / _COVERING_STDS, 0.5, 20))
    changes = (change_in_tiou(trial.truth, trial.before, trial.after) for trial in trials)
    return scale, [EdgeReport(error=error, **dict(change)) for error, change in zip(_ERRORS, changes, strict=True)]


def _candidates(
    item: HeldOut, found: Moved, evidence_scale: float, classes: int, rng: np.random.Generator
) -> Iterator[Examples]:
    """Rough true segments, as many again that have another class or lie anywhere, and the best detections."""
    first, last = item.video.extent
    for error in (0.1, 0.2) * 2:
        rough = roughen(item.spans, error * rng.standard_normal(item.spans.shape), item.video.extent)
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
    return joined(
        [
            (fit(confidence_logits), right)
            for fit, half in zip(fits, halves, strict=True)
            for confidence_logits, right in half
        ]
    )


def fit_confidence(held: Sequence[HeldOut], start: Calibration, classes: int) -> tuple[Calibration, ConfidenceReport]:
    rng = np.random.default_rng(0)
    given, found = [], []
    for item in held:
        moved = item.pipeline.find(item.video, start.evidence_scale)
        # A second detection of one segment is wrong.
        found.append((moved.confidence_logits, claims(item.overlaps(moved), [RIGHT_TIOU])[0]))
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
    fitted = {
        "refined": fit_logistic(given, start.refined),
        "detected": detected,
        "min_confidence": threshold,
    }
    report = ConfidenceReport(
        videos=len(held),
        calibration_error=calibration_error(chance, outcome),
        calibration_error_kept=calibration_error(chance[kept], outcome[kept]) if kept.any() else None,
        auroc=auroc(*_cross_fitted(given, start.refined)),
        detection_f1=best_f1,
    )
    return start.model_copy(update=fitted), report


def calibrate(
    for_edges: Sequence[HeldOut], for_confidence: Sequence[HeldOut], spec: ModelSpec
) -> tuple[Calibration, Report]:
    """Measure and fit all but the trust, which `spec` has already. Either list may be empty."""
    for_edges = [item for item in for_edges if len(item.labels)]
    evidence_scale = spec.calibration.evidence_scale
    std_scale, edges = measure_edges(for_edges, evidence_scale) if for_edges else (1.0, [])
    calibration = spec.calibration.model_copy(update={"std_scale": std_scale})
    confidence = None
    if any(len(item.labels) for item in for_confidence):
        calibration, confidence = fit_confidence(for_confidence, calibration, len(spec.classes))
    segments = sum(len(item.labels) for item in for_edges)
    return calibration, Report(
        videos=len(for_edges), segments=segments, moves_edges=evidence_scale > 0, edges=edges, confidence=confidence
    )
