"""What a model has to say about a recording, as the record layer asks for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.names import BACKGROUND
from plr.engine.decode import window_posteriors
from plr.engine.manifest import ModelSpec
from plr.engine.pipeline import Encoded
from plr.refining.annotator import USUAL_SHARE
from plr.refining.layout import keep_layout
from plr.schemas.records import Policy, Scale
from plr.timeline.layer import Evidence, check_length, decode_runs, given_evidence
from plr.timeline.smoothing import Posteriors
from plr.timeline.stages import ScoredSpans


def own_evidence(video: Encoded) -> Evidence:
    pipeline, spec = video.pipeline, video.pipeline.spec
    posteriors = cache(partial(window_posteriors, pipeline.network, spec, video.trace))

    def scored(candidates: ScoredSpans) -> tuple[ScoredSpans, FloatArray]:
        moved = pipeline.rescore(video, candidates)
        return ScoredSpans(moved.spans, moved.labels, spec.calibration.detected(moved.confidence_logits)), moved.std

    found = cache(lambda: scored(pipeline.detections(video)))

    def detections(policy: Policy) -> tuple[ScoredSpans, FloatArray]:
        own = posteriors()
        return scored(decode_runs(own, spec.classes, policy).within(video.extent)) if own else found()

    def scales() -> list[Posteriors]:
        return posteriors() or [_as_posteriors(video, found()[0])]

    return Evidence(spec.classes, video.extent, scales, video.trace, detections, partial(_refined, video, spec.classes))


def callers_evidence(
    scales: Sequence[Scale], columns: Sequence[str] | None, spec: ModelSpec | None, video: Encoded | None
) -> tuple[Evidence, Policy]:
    """With the policy for them: a model lends its class priors and its refiner, if it knows the classes."""
    classes = spec.classes if spec else ()
    evidence, policy = given_evidence(scales, columns or (BACKGROUND, *classes)), Policy()
    if (known := set(evidence.classes) <= set(classes)) and spec:
        policy = policy.changed(decoder="durations", habits=spec.policy.habits)
    if video:
        check_length("the posteriors and the features", (evidence.extent[1], video.extent[1]), scales)
        refine = partial(_refined, video, evidence.classes) if known else None
        evidence = replace(evidence, extent=video.extent, trace=video.trace, refine=refine)
        policy = policy.changed(edges="refine" if known else "keep")
    return evidence, policy


def _refined(video: Encoded, classes: Sequence[str], records: ScoredSpans) -> ScoredSpans:
    spec = video.pipeline.spec
    labels = np.array([spec.classes.index(name) for name in classes])[records.labels]
    moved = video.pipeline.move(video, records.spans, labels, USUAL_SHARE)
    spans_s = keep_layout(records.spans, moved.spans, moved.std)
    # Edges that touch may have come to differ by rounding.
    spans_s[1:, 0] = np.maximum(spans_s[1:, 0], spans_s[:-1, 1])
    return records._replace(spans=spans_s)


def _as_posteriors(video: Encoded, found: ScoredSpans) -> Posteriors:
    """For a detector: at each row, each class has the confidence of its best detection there."""
    values = np.zeros((len(video.latent), 1 + len(video.pipeline.spec.classes)), np.float32)
    spans_rows = np.ceil(video.grid.to_rows(found.spans)).clip(0).astype(int)
    for index in np.argsort(found.confidence):
        values[slice(*spans_rows[index]), 1 + found.labels[index]] = found.confidence[index]
    values[:, 0] = np.maximum(1 - values.sum(axis=1), 0)
    return Posteriors(values / values.sum(axis=1, keepdims=True), video.grid)
