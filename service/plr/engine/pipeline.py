"""Features and seconds in, segments out: resample, encode, detect, Soft-NMS, refine, filter, weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray, as_features, as_float32, check_values, is_finite, logit
from plr.core.grid import TimeGrid, interpolate, resized_grid, rows_at
from plr.core.segments import distinct
from plr.engine.decode import decode, propose, window_posteriors
from plr.engine.latent import Latent, in_batches, joined
from plr.engine.manifest import CHUNK_ROWS, ModelSpec
from plr.engine.network import Edges, Network, Query, Refined, fixed_draws
from plr.engine.untrained import Opened, untrained_rough
from plr.inputs.signals.features import Trace
from plr.refining.annotator import estimate
from plr.refining.candidates import Moved, awl_weight
from plr.refining.posterior import Decided, decide
from plr.refining.rough import REACH, EdgeEvidence, Rough, windows_of
from plr.schemas.base import Interval
from plr.schemas.tasks import Detect, RefinedSegment
from plr.schemas.tolerance import Told, Tolerance
from plr.timeline.decoders import chain_shares, order_scores
from plr.timeline.layer import decode_runs
from plr.timeline.stages import ScoredSpans

# How rough a detector's edges are taken to be, and how much the classes' usual order counts among its detections.
_DETECTOR_ERROR, _ORDER_WEIGHT = 0.15, 1.25
# The variance that errors of 15% add to a log length.
_LENGTH_DOUBT = 0.045
# The least misfit of a model's evidence for an error, and for a habit times the number of labels that it learnt from.
_ERROR_MISFIT, _HABIT_MISFIT = 0.004, 1.0
# Both, for a class that only one training video showed: that video's way of placing its edges may be its own.
_UNCONFIRMED_MISFIT = (0.055, 1.5)


@dataclass(frozen=True)
class Encoded(Opened):
    """A video as one model's encoder sees it."""

    pipeline: "Pipeline"
    trace: Trace | None = None

    @property
    def nbytes(self) -> int:
        return self.latent.nbytes + (self.trace.samples.nbytes if self.trace else 0)


class _Curves(NamedTuple):
    curves: FloatArray
    read: FloatArray


class Pipeline:
    def __init__(self, network: Network, spec: ModelSpec) -> None:
        self.network, self.spec = network, spec
        self.class_index = {name: index for index, name in enumerate(spec.classes)}
        self._draws = fixed_draws(spec.synthesis)

    def open(self, array: NDArray[Any], grid: TimeGrid) -> Encoded:
        """Rows are encoded when they are first needed. Those of a long video are also checked only then."""
        rows = self.spec.resize_rows or rows_at(self.spec.grid.rate, len(array), grid)
        checked = len(array) <= CHUNK_ROWS
        if checked:
            array = as_features(array)
        elif self.spec.resize_rows or self.spec.signal_spec:
            check_values(array)

        def read(part: slice) -> FloatArray:
            values = as_float32(array[part]) if rows == len(array) else interpolate(array, rows, part)
            if not (checked or is_finite(values)):
                check_values(array)
            return values

        def encode(parts: list[slice]) -> FloatArray:
            return self.network.encode(joined([read(part) for part in parts]))

        latent = Latent(rows, self._latent_width, self.spec.encoder_reach, encode)
        model_grid = grid if rows == len(array) else resized_grid(grid, len(array), rows)
        trace = Trace.of(array, grid, self.spec.signal_spec) if self.spec.signal_spec else None
        extent = grid.extent(len(array))
        return Encoded(latent, model_grid, extent, extent[1] + self.spec.unseen_s, self, trace)

    def encode(self, features: NDArray[Any], grid: TimeGrid) -> Encoded:
        video = self.open(features, grid)
        video.latent.whole()
        return video

    @cached_property
    def _latent_width(self) -> int:
        return self.network.encode(np.zeros((1, self.spec.width), np.float32)).shape[1]

    def detect(self, video: Encoded, task: Detect) -> list[RefinedSegment]:
        """Segments found from scratch and refined, the most confident first."""
        confidence = self.confidence_in(found := self.find(video))
        floor = self.spec.calibration.min_confidence if task.min_confidence is None else task.min_confidence
        kept = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence >= floor)]
        return self.segments([None] * len(kept), found.take(kept), confidence[kept], task.progress)

    def confidence_in(self, found: Moved) -> FloatArray:
        """Of one video's detections: each by itself, and beside its rivals and the classes' usual order."""
        alone = self.spec.calibration.detected(found.confidence_logits)
        if (in_context := self.spec.calibration.in_context) is None:
            return alone
        among = chain_shares(ScoredSpans(found.spans, found.labels, alone), self._order)
        return in_context(logit(np.column_stack([alone, among])))

    @cached_property
    def _order(self) -> FloatArray:
        return _ORDER_WEIGHT * order_scores(self.spec.policy.habits, self.spec.classes)

    def detections(self, video: Encoded) -> ScoredSpans:
        """The detector's own segments, with its scores. A class of -1 is none."""
        if scales := window_posteriors(self.network, self.spec, video.trace):
            return decode_runs(scales, self.spec.classes, self.spec.policy).within(video.extent)
        decoding = self.spec.decoding
        proposed = propose(self.network, video.latent.whole(), decoding)
        spans_rows, labels, scores = decode(*proposed, len(video.latent), decoding)
        return ScoredSpans(video.grid.to_seconds(spans_rows), labels, scores).within(video.extent)

    def find(self, video: Encoded) -> Moved:
        return self.rescore(video, self.detections(video))

    def rescore(self, video: Encoded, detections: ScoredSpans) -> Moved:
        """Refined, the most confident first. The logit of the detector's score joins their logits."""
        calibration, scores = self.spec.calibration, detections.confidence
        moved = self.move(video, detections.spans, detections.labels, _DETECTOR_ERROR, np.zeros(len(scores), np.bool_))
        logits = np.column_stack([moved.confidence_logits, logit(scores)])
        # Refining pulls near copies onto the same edges, and no confidence would be true of both.
        kept = distinct(moved.spans, calibration.detected(logits), moved.labels)
        return moved._replace(confidence_logits=logits).take(kept)

    def move(
        self,
        video: Encoded,
        given_s: FloatArray,
        labels: IntArray,
        told: Told,
        members: NDArray[np.bool_] | None = None,
    ) -> Moved:
        """Refine spans that need not keep their layout. Only `members` are taken for one timeline, if that is given."""
        if len(given_s) == 0:
            confidence_logits = np.empty((0, len(self.spec.calibration.refined.weights)))
            return Moved(given_s, given_s, given_s, labels, labels, confidence_logits, np.empty(0))
        decided = Decided(given_s, np.zeros_like(given_s))
        if told != 0:
            rough = replace(self.rough(video, given_s, labels), members=members)
            if (tolerance := estimate([rough], told)).moves:
                spans_s, std_s = self.place(video, rough, tolerance)
                decided = Decided(video.kept_inside(spans_s, rough.spans), std_s * self.spec.calibration.std_scale)
            labels = rough.labels
        return self.judged(video, given_s, decided, labels)

    def rough(self, video: Encoded, given_s: FloatArray, labels: IntArray) -> Rough:
        """The evidence on spans' edges. A label of -1 is predicted."""
        spans_s, labels, calibration = video.inside(given_s), labels.copy(), self.spec.calibration
        if (missing := labels < 0).any():
            labels[missing] = self._refined(video, spans_s[missing], labels[missing], moves=False).predicted
        if (classes := self._classes) is None:
            return untrained_rough(video, spans_s, labels)
        usual, confirmed = classes.usual[labels] - np.array([np.log(video.grid.rate), 0]), classes.confirmed[labels]
        if not calibration.evidence_scale:
            return untrained_rough(video, spans_s, labels, usual)

        # Windows scale with the span, so those of one that is far too short for its class would miss its true edges.
        lengths_s = np.diff(spans_s)
        lacking = (usual[:, :1] - np.log(lengths_s)) * _LENGTH_DOUBT / (_LENGTH_DOUBT + usual[:, 1:] ** 2)
        growth_s = (np.exp(lacking).clip(1, 3) - 1) * confirmed[:, None] * lengths_s
        windows_s = spans_s + growth_s * np.array([-0.5, 0.5])
        curves = self.curves(video, windows_s, labels)
        least = _ERROR_MISFIT, _HABIT_MISFIT / max(sum(prior.count for prior in self.spec.policy.habits.values()), 1)
        misfit = np.maximum(np.where(confirmed[:, None], least, _UNCONFIRMED_MISFIT), calibration.misfit or 0)
        return Rough(spans_s, labels, EdgeEvidence(windows_s, curves, usual, misfit, calibration.evidence_scale))

    def curves(self, video: Encoded, windows_s: FloatArray, labels: IntArray) -> FloatArray:
        """The edge model's log-likelihoods around these spans' edges."""

        def read(rows: FloatArray, spans_rows: FloatArray, own: IntArray) -> _Curves:
            edges = self.network.edges(rows, self._query(spans_rows, labels[own]))
            assert edges
            return _Curves(edges.curves, windows_of(spans_rows))

        return in_batches(video.latent, video.grid.to_rows(windows_s), read, REACH + 0.05).curves

    def place(self, video: Encoded, rough: Rough, tolerance: Tolerance) -> Decided:
        """The paper's refiner has no use for the tolerance, or for the neighbours."""
        if self._classes:
            return decide(rough, tolerance)
        refined = self._refined(video, rough.spans, rough.labels, moves=True)
        shift_s, std_s = (column.astype(np.float64) / video.grid.rate for column in (refined.shift, refined.std))
        return Decided(rough.spans + shift_s, std_s)

    def judged(self, video: Encoded, given_s: FloatArray, decided: Decided, labels: IntArray) -> Moved:
        """With the votes on the spans where they now are. A label of -1 is predicted."""
        refined = self._refined(video, video.inside(decided.spans), labels, moves=False)
        labels = np.where(labels < 0, refined.predicted, labels)
        return Moved(given_s, *decided, labels, refined.predicted, refined.confidence_logits, refined.mie)

    @cached_property
    def _classes(self) -> Edges | None:
        """What the edge model knows of each class, if there is one."""
        labels = np.arange(len(self.spec.classes))
        query = self._query(np.tile(np.array([0, 1], np.float32), (len(labels), 1)), labels)
        return self.network.edges(np.zeros((2, self._latent_width), np.float32), query)

    def _query(self, spans_rows: FloatArray, labels: IntArray, moves: bool = False) -> Query:
        return Query(spans_rows, labels, np.array([moves], np.float32), *self._draws)

    def _refined(self, video: Encoded, spans_s: FloatArray, labels: IntArray, *, moves: bool) -> Refined:
        def read(rows: FloatArray, spans_rows: FloatArray, own: IntArray) -> Refined:
            return self.network.refine(rows, self._query(spans_rows, labels[own], moves))

        return in_batches(video.latent, video.grid.to_rows(spans_s), read, 0.9 if moves else REACH + 0.05)

    def segments(
        self, ids: Sequence[int | str | None], moved: Moved, confidence: FloatArray, progress: float
    ) -> list[RefinedSegment]:
        classes = self.spec.classes
        weights = awl_weight(moved.mie.astype(np.float64), progress)
        columns = (moved.given, moved.spans, moved.std, moved.labels, moved.predicted, confidence, moved.mie, weights)
        rows = zip(ids, *(column.tolist() for column in columns), strict=True)
        return [
            RefinedSegment(
                id=id_,
                start=span[0],
                end=span[1],
                label=classes[label],
                predicted_label=classes[predicted],
                confidence=chance,
                mie=mie,
                weight=weight,
                start_std=stds[0],
                end_std=stds[1],
                original=Interval(start=given[0], end=given[1]),
            )
            for id_, given, span, stds, label, predicted, chance, mie, weight in rows
        ]
