"""Fitting the default policy for records, on the videos that were held out for confidence."""

from collections.abc import Sequence
from dataclasses import replace

from plr.engine.evidence import own_evidence
from plr.engine.manifest import ModelSpec
from plr.schemas.models import RecordReport
from plr.schemas.records import Policy
from plr.timeline.fit import Labelled, choices_for, fit_policy, measure
from plr.timeline.requests import as_segments
from plr.timeline.types import Records
from plr_train.stages.calibration import HeldOut

# A timeline has no second detections to keep out, so its floor starts below the threshold of `detect`.
_OF_THRESHOLD = 0.75
# A few held-out videos that went badly must not open the floor to everything.
_LOWEST_START = 0.25


def under(spec: ModelSpec, held: Sequence[HeldOut]) -> list[HeldOut]:
    """The same videos and networks, with what has been fitted since."""
    return [replace(item, video=replace(item.video, made_by=item.pipeline.under(spec))) for item in held]


def _labelled(held: Sequence[HeldOut], spec: ModelSpec) -> list[Labelled]:
    truths = (as_segments(Records(item.spans, item.labels, item.labels * 0.0), spec.classes) for item in held)
    return [Labelled(own_evidence(item.video), truth) for item, truth in zip(under(spec, held), truths, strict=True)]


def fit_runs(held: Sequence[HeldOut], spec: ModelSpec) -> Policy:
    """How window classifiers' posteriors become detections. It comes before their confidence is calibrated."""
    if not (spec.classifiers and held):
        return spec.policy
    recordings, start = _labelled(held, spec), spec.policy.changed(decoder="durations", min_confidence=0)
    choices = {**choices_for(start, recordings), "min_confidence": ()}
    return fit_policy(recordings, start, choices).changed(decoder="detections")


def fit_timeline(held: Sequence[HeldOut], spec: ModelSpec) -> tuple[Policy, RecordReport | None]:
    start = spec.policy.changed(
        min_confidence=max(round(_OF_THRESHOLD * spec.calibration.min_confidence, 2), _LOWEST_START)
    )
    if not any(len(item.labels) for item in held):
        return start, None
    recordings = _labelled(held, spec)
    policy = fit_policy(recordings, start, choices_for(start, recordings))
    counts = measure(recordings, policy)
    return policy, RecordReport(micro_f1=counts.f1, matched_iou=counts.matched_iou)
