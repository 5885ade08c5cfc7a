"""How far the edge model's evidence can be trusted, measured on rough copies of held-out labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.segments import tiou
from plr.engine.latent import Latent
from plr.engine.manifest import Calibration, ModelSpec
from plr.metrics.refinement import change_in_tiou, roughen
from plr.refining.annotator import estimate, misfit_of
from plr.refining.posterior import Decided
from plr.refining.rough import Rough
from plr.schemas.models import EdgeReport
from plr.schemas.tolerance import Told
from plr_train.stages.held_out import HeldOut, with_spec

# Below 1, as the end of one segment and the start of the next are read from the same rows.
_USUAL_SCALE, _OTHER_SCALES = 0.75, (1.1, 0.5, 0.25)
_ERRORS = (0.1, 0.2)
# Rough copies of segments are drawn, in all, up to about this number.
_COPIES = 400
_COVERED, _COVERING_STDS = 0.9, 1.645


class _Copy(NamedTuple):
    item: HeldOut
    rough: Rough


class _Trial(NamedTuple):
    """Rough copies of all held-out segments, refined. Arrays are [copies, segments, 2]."""

    truth: FloatArray
    before: FloatArray
    after: FloatArray
    std: FloatArray


def _rough_copies(held: Sequence[HeldOut], error: float) -> list[list[_Copy]]:
    """Each list has every video once, as a file of labels would."""
    rng = np.random.default_rng(0)

    def copy(item: HeldOut) -> _Copy:
        spans_s = roughen(item.spans_s, error * rng.standard_normal(item.spans_s.shape), item.video.extent)
        return _Copy(item, item.video.pipeline.rough(item.video, spans_s, item.labels))

    count = min(math.ceil(_COPIES / sum(len(item.labels) for item in held)), 8) if error else 1
    return [list(map(copy, held)) for _ in range(count)]


def _refined(files: Sequence[Sequence[_Copy]], told: Told) -> _Trial:
    columns = []
    for copies in files:
        tolerance = estimate([copy.rough for copy in copies], told)
        for item, rough in copies:
            video, decided = item.video, Decided(rough.spans, np.zeros_like(rough.spans))
            spans_s, std_s = video.pipeline.place(video, rough, tolerance) if tolerance.moves else decided
            columns.append((item.spans_s, rough.spans, video.kept_inside(spans_s, rough.spans), std_s))
    return _Trial(*(np.concatenate(column).reshape(len(files), -1, 2) for column in zip(*columns, strict=True)))


def _surely_above_zero(gains: FloatArray, least: float = 0.002) -> bool:
    """By two and a half standard errors, and by enough to matter."""
    return len(gains) > 2 and bool(gains.mean() > max(2.5 * float(gains.std(ddof=1)) / math.sqrt(len(gains)), least))


def _with_shifted_features(item: HeldOut) -> HeldOut:
    """The same labels on features from elsewhere in the video, which can say nothing about them."""
    latent = item.video.latent.whole()
    rolled = np.roll(latent, round(0.37 * len(latent)), axis=0)
    shifted = Latent(len(rolled), rolled.shape[1], reach=None, encode=lambda _: rolled)
    return replace(item, video=replace(item.video, latent=shifted))


def choose_evidence_scale(held: Sequence[HeldOut], *, only_usual: bool = False) -> float:
    """The scale on edge evidence that refines best, or 0 if that evidence is not what helps."""
    if not (held := [item for item in held if len(item.labels)]):
        return 0.0

    def scores(drawn: list[list[list[_Copy]]], scale: float) -> FloatArray:
        """[segments]: the mean tIoU after refining"""

        def scaled(copy: _Copy) -> _Copy:
            return copy._replace(rough=replace(copy.rough, evidence=copy.rough.evidence._replace(scale=scale)))

        trials = (
            _refined([list(map(scaled, file)) for file in files], e) for files, e in zip(drawn, _ERRORS, strict=True)
        )
        return np.mean([tiou(trial.after, trial.truth).mean(axis=0) for trial in trials], axis=0)

    drawn = [_rough_copies(held, error) for error in _ERRORS]
    # The usual scale stays, unless the few held-out videos clearly show better.
    best, merit = _USUAL_SCALE, scores(drawn, _USUAL_SCALE)
    for scale in () if only_usual else _OTHER_SCALES:
        if _surely_above_zero((own := scores(drawn, scale)) - merit, 0.0005):
            best, merit = scale, own
    by_chance = scores([_rough_copies(list(map(_with_shifted_features, held)), error) for error in _ERRORS], best)
    return best if _surely_above_zero(merit - by_chance) and (merit - scores(drawn, 1e-9)).mean() > 0 else 0.0


def measure_edges(held: Sequence[HeldOut], spec: ModelSpec) -> tuple[Calibration, list[EdgeReport]]:
    """-> with the evidence's misfit and the scale of the standard deviations, and what refining does by default"""
    (exact,) = _rough_copies(with_spec(held, spec), 0.0)
    misfit = misfit_of([copy.rough for copy in exact]) if exact[0].rough.evidence.scale else None
    calibration = spec.calibration.model_copy(update={"misfit": misfit})
    held = with_spec(held, spec.model_copy(update={"calibration": calibration}))
    drawn = {error: _rough_copies(held, error) for error in (0.0, *_ERRORS)}
    told = [_refined(drawn[error], error) for error in _ERRORS]
    misses = np.concatenate([(abs(t.after - t.truth) / np.maximum(t.std, 1e-9)).ravel() for t in told])
    std_scale = float(np.clip(np.quantile(misses, _COVERED) / _COVERING_STDS, 0.5, 20))
    changes = {error: change_in_tiou(*_refined(files, "auto")[:3]) for error, files in drawn.items()}
    reports = [EdgeReport(error=error, **dict(change)) for error, change in changes.items()]
    return calibration.model_copy(update={"std_scale": std_scale}), reports
