"""All that is fitted and measured on held-out videos, once the networks are trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.segments import tiou
from plr.engine.evidence import own_evidence
from plr.engine.latent import Latent
from plr.engine.manifest import ModelSpec
from plr.engine.pipeline import Pipeline
from plr.metrics.refinement import change_in_tiou, roughen
from plr.schemas.models import EdgeReport, RecordReport, Report
from plr.schemas.tasks import DEFAULT_TOLERANCE
from plr.timeline.fit import Labelled, fit_policy, score_policy, values_to_try
from plr.timeline.layer import as_segments
from plr.timeline.stages import ScoredSpans
from plr_train.model import DETECTORS
from plr_train.stages.confidence import fit_confidence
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
        calibration, confidence = fit_confidence(_with_spec(for_confidence, spec), calibration, len(spec.classes))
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
    return [replace(item, video=replace(item.video, pipeline=Pipeline(item.pipeline.network, spec))) for item in held]


def _with_truth(held: Sequence[HeldOut], spec: ModelSpec) -> list[Labelled]:
    truths = (as_segments(ScoredSpans(item.spans_s, item.labels, item.labels * 0.0), spec.classes) for item in held)
    return [Labelled(own_evidence(item.video), t) for item, t in zip(_with_spec(held, spec), truths, strict=True)]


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


def _refine_rough_copies(held: Sequence[HeldOut], error: float, evidence_scale: float) -> _Trial:
    rng = np.random.default_rng(0)
    copies = min(math.ceil(_COPIES / sum(len(item.labels) for item in held)), 8) if error else 1
    columns = []
    for item in held:
        truth = np.tile(item.spans_s, (copies, 1))
        before = roughen(truth, error * rng.standard_normal(truth.shape), item.video.extent)
        labels = np.tile(item.labels, copies)
        moved = item.pipeline.move(item.video, before, labels, error or DEFAULT_TOLERANCE, evidence_scale)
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
        return np.array([_refine_rough_copies(videos, error, scale).tiou for error in _ERRORS])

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
