"""The last stage: all that is fitted and measured on held-out videos, once the networks are trained."""

from collections.abc import Sequence
from dataclasses import replace

from plr.engine.evidence import own_evidence
from plr.engine.manifest import ModelSpec
from plr.schemas.models import RecordReport, Report
from plr.timeline.fit import Labelled, fit_policy, score_policy, values_to_try
from plr.timeline.requests import as_segments
from plr.timeline.types import ScoredSpans
from plr_train.model import DETECTORS
from plr_train.stages.confidence import fit_confidence
from plr_train.stages.held_out import HeldOut, measure_edges

# A timeline has no second detections to keep out, so its floor starts below the threshold of `detect`.
_OF_THRESHOLD = 0.75
# A few held-out videos that went badly must not open the floor to everything.
_LOWEST_START = 0.25


def calibrate(for_edges: Sequence[HeldOut], for_confidence: Sequence[HeldOut], spec: ModelSpec) -> ModelSpec:
    """Fit all but the evidence scale, which `spec` has already, and add the report. Either list may be empty."""
    if for_confidence:
        policy = DETECTORS[spec.detector].fit_policy(_with_truth(for_confidence, spec), spec.policy)
        spec = spec.model_copy(update={"policy": policy})

    for_edges = [item for item in for_edges or for_confidence if len(item.labels)]
    evidence_scale = spec.calibration.evidence_scale
    std_scale, edges = measure_edges(for_edges, evidence_scale) if for_edges else (1.0, [])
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
    return [replace(item, video=replace(item.video, pipeline=item.pipeline.with_spec(spec))) for item in held]


def _with_truth(held: Sequence[HeldOut], spec: ModelSpec) -> list[Labelled]:
    truths = (as_segments(ScoredSpans(item.spans_s, item.labels, item.labels * 0.0), spec.classes) for item in held)
    return [Labelled(own_evidence(item.video), t) for item, t in zip(_with_spec(held, spec), truths, strict=True)]
