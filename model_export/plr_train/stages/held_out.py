"""Labelled videos that a model has not trained on, and what they show about its edges.

Each fold is run through the service's own pipeline, by networks that were trained without it. The detector among them
may have learnt from pseudo-labels, whose teacher did see the fold.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import class_overlaps, tiou
from plr.engine.latent import Latent
from plr.engine.manifest import ModelSpec
from plr.engine.pipeline import Encoded, Pipeline
from plr.metrics.refinement import change_in_tiou, roughen
from plr.refining.moved import Moved
from plr.schemas.models import EdgeReport
from plr.schemas.tasks import DEFAULT_TOLERANCE
from plr_train.data.video import LabelledVideo
from plr_train.model import Model, TorchNetwork

_EVIDENCE_SCALES = (0.25, 0.5, 0.7, 0.85, 1.0)
# No scale is chosen that takes exact labels below this mean tIoU.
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
    spans_s: FloatArray
    labels: IntArray

    @property
    def pipeline(self) -> Pipeline:
        return self.video.pipeline

    def overlaps(self, moved: Moved) -> FloatArray:
        return class_overlaps(moved.spans, moved.labels, self.spans_s, self.labels)


def hold_out(model: Model, spec: ModelSpec, videos: Sequence[LabelledVideo]) -> list[HeldOut]:
    pipeline = Pipeline(TorchNetwork(model), spec)
    return [
        HeldOut(pipeline.encode(video.read(), spec.grid), spec.grid.to_seconds(video.spans), video.labels)
        for video in videos[:: max(1, math.ceil(len(videos) / _VIDEOS))]
    ]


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
    rolled = Latent.of(np.roll(latent, round(0.37 * len(latent)), axis=0))
    return replace(item, video=replace(item.video, latent=rolled))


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


def measure_edges(held: Sequence[HeldOut], evidence_scale: float) -> tuple[float, list[EdgeReport]]:
    """-> the factor that makes 1.645 standard deviations cover nine errors in ten, and what refining does"""
    trials = [_refine_rough_copies(held, error, evidence_scale) for error in _ERRORS]
    misses = np.concatenate([(abs(t.after - t.truth) / np.maximum(t.std, 1e-9)).ravel() for t in trials[1:]])
    scale = float(np.clip(np.quantile(misses, _COVERED) / _COVERING_STDS, 0.5, 20))
    changes = (change_in_tiou(trial.truth, trial.before, trial.after) for trial in trials)
    return scale, [EdgeReport(error=error, **dict(change)) for error, change in zip(_ERRORS, changes, strict=True)]
