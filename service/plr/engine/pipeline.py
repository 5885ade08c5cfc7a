"""Features and seconds in, segments out: resample, encode, detect, Soft-NMS, refine, filter, weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import (
    FloatArray,
    IntArray,
    as_features,
    as_float32,
    check_values,
    is_finite,
)
from plr.core.grid import TimeGrid, interpolate, resized_grid, rows_at
from plr.core.segments import distinct
from plr.engine.batching import refine_in_batches
from plr.engine.decode import decode, propose
from plr.engine.latent import Latent, joined
from plr.engine.manifest import CHUNK_ROWS, ModelSpec
from plr.engine.network import Network, Query, Refined, fixed_draws
from plr.engine.posteriors import window_posteriors
from plr.inputs.signals.features import Trace
from plr.refining.candidates import unchanged, unusable
from plr.refining.layout import keep_layout
from plr.refining.moved import Moved, awl_weight
from plr.schemas.replies import Interval, RefinedSegment
from plr.schemas.tasks import DEFAULT_TOLERANCE, Detect, Refine
from plr.timeline.layer import decode_runs
from plr.timeline.types import Posteriors, ScoredSpans


@dataclass(frozen=True)
class Encoded:
    """A video as one model's encoder sees it."""

    latent: Latent
    grid: TimeGrid
    extent: tuple[float, float]
    pipeline: "Pipeline"
    trace: Trace | None = None

    @property
    def nbytes(self) -> int:
        return self.latent.nbytes + (self.trace.samples.nbytes if self.trace else 0)


class Pipeline:
    def __init__(self, network: Network, spec: ModelSpec) -> None:
        self._network, self.spec = network, spec
        self._class_index = {name: index for index, name in enumerate(spec.classes)}
        self._draws = fixed_draws(spec.synthesis)

    def with_spec(self, spec: ModelSpec) -> "Pipeline":
        return Pipeline(self._network, spec)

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
            return self._network.encode(joined([read(part) for part in parts]))

        latent = Latent(rows, self._latent_width, self.spec.encoder_reach, encode)
        model_grid = grid if rows == len(array) else resized_grid(grid, len(array), rows)
        trace = Trace.of(array, grid, self.spec.signal_spec) if self.spec.signal_spec else None
        return Encoded(latent, model_grid, grid.extent(len(array)), self, trace)

    def encode(self, features: NDArray[Any], grid: TimeGrid) -> Encoded:
        video = self.open(features, grid)
        video.latent.whole()
        return video

    @cached_property
    def _latent_width(self) -> int:
        return self._network.encode(np.zeros((1, self.spec.width), np.float32)).shape[1]

    def refine(self, video: Encoded, task: Refine) -> list[RefinedSegment]:
        """One segment for each candidate, in order."""
        calibration, (first, last) = self.spec.calibration, video.extent
        end = last + self.spec.unseen_s
        faults = unusable(task, self._class_index, (first, end))
        judged = [candidate for index, candidate in enumerate(task.candidates) if index not in faults]
        labels = np.array([self._class_index.get(candidate.label or "", -1) for candidate in judged], np.int64)
        given = np.array([(c.start, c.end) for c in judged]).reshape(-1, 2)
        moved = self.move(video, given, labels, task.tolerance, calibration.evidence_scale)
        # No row shows the recording's very end, so an edge there stays, and so does all of a segment that starts there.
        unseen = ((given > last) & (given <= end)) | (given[:, :1] >= last)
        moved = moved._replace(spans=np.where(unseen, given, moved.spans))

        cap = np.inf if task.max_shift is None else task.max_shift
        # Those that could not be judged stay where they are, and the others keep their places beside them.
        fixed = np.array([(c.start, c.end) for i in faults if (c := task.candidates[i]).start < c.end]).reshape(-1, 2)
        columns = (given, fixed), (moved.spans.clip(given - cap, given + cap), fixed), (moved.std, np.ones_like(fixed))
        was, wanted, std = map(np.concatenate, columns)
        spans = keep_layout(was, wanted, std, np.arange(len(was)) >= len(given))[: len(given)]
        # Confidence is in the segment that goes back to the caller, so one that was held back is judged again.
        if (held := (spans != moved.spans).any(axis=1)).any():
            again = self.move(video, spans[held], moved.labels[held], 0.0, 0.0)
            moved.confidence_logits[held], moved.mie[held] = again.confidence_logits, again.mie
        # An edge that stops short of where the model would put it is wrong by that much more.
        std = np.hypot(moved.std, (spans - moved.spans) / calibration.std_scale)
        ids, confidence = [candidate.id for candidate in judged], calibration.refined(moved.confidence_logits)
        refined = iter(self._segments(ids, moved._replace(spans=spans, std=std), confidence, task.progress))
        return [unchanged(c, faults[i]) if i in faults else next(refined) for i, c in enumerate(task.candidates)]

    def detect(self, video: Encoded, task: Detect) -> list[RefinedSegment]:
        """Segments found from scratch and refined, the most confident first."""
        calibration = self.spec.calibration
        found = self.find(video, calibration.evidence_scale)
        confidence = calibration.detected(found.confidence_logits)
        floor = calibration.min_confidence if task.min_confidence is None else task.min_confidence
        kept = np.flatnonzero(confidence >= floor)
        return self._segments([None] * len(kept), found.take(kept), confidence[kept], task.progress)

    def detections(self, video: Encoded) -> ScoredSpans:
        """The detector's own segments, with its scores. A class of -1 is none."""
        if scales := self.posteriors(video):
            return decode_runs(scales, self.spec.classes, self.spec.policy).within(video.extent)
        decoding = self.spec.decoding
        proposed = propose(self._network, video.latent.whole(), decoding)
        rows, labels, scores = decode(*proposed, len(video.latent), decoding)
        return ScoredSpans(video.grid.to_seconds(rows), labels, scores).within(video.extent)

    def posteriors(self, video: Encoded) -> list[Posteriors]:
        """The network's own class chances over time. A detector of spans has none."""
        return window_posteriors(self._network, self.spec, video.trace)

    def find(self, video: Encoded, evidence_scale: float) -> Moved:
        return self.rescore(video, self.detections(video), evidence_scale)

    def rescore(self, video: Encoded, detections: ScoredSpans, evidence_scale: float) -> Moved:
        """Refined, the most confident first. The logit of the detector's score joins their logits."""
        spans, labels, scores = detections
        moved = self.move(video, spans, labels, DEFAULT_TOLERANCE, evidence_scale)
        scores = scores.clip(1e-6, 1 - 1e-6)
        moved = moved._replace(
            confidence_logits=np.column_stack([moved.confidence_logits, np.log(scores / (1 - scores))])
        )
        # Refining pulls near copies onto the same edges, and no confidence would be true of both.
        return moved.take(distinct(moved.spans, self.spec.calibration.detected(moved.confidence_logits), moved.labels))

    def move(
        self, video: Encoded, given: FloatArray, labels: IntArray, tolerance: float, evidence_scale: float
    ) -> Moved:
        """Refine each span by itself. A label of -1 is predicted."""
        if len(given) == 0:
            confidence_logits = np.empty((0, len(self.spec.calibration.refined.weights)))
            return Moved(given, given, given, labels, labels, confidence_logits, np.empty(0))
        shared = np.array([tolerance], np.float32), np.array([evidence_scale], np.float32), *self._draws

        def refine(latent: FloatArray, rows: FloatArray, own: IntArray) -> Refined:
            return self._network.refine(latent, Query(rows, labels[own], *shared))

        inside = given.clip(*video.extent)
        refined = refine_in_batches(refine, video.latent, video.grid.to_rows(inside), tolerance)
        shift, std = (column.astype(np.float64) / video.grid.rate for column in (refined.shift, refined.std))
        spans = (inside + shift).clip(*video.extent)
        # A span pushed off the end of the video has nothing left, so it stays where it was.
        spans = np.where(spans[:, 1:] > spans[:, :1], spans, inside) if tolerance * evidence_scale else given
        labels = np.where(labels < 0, refined.predicted, labels)
        return Moved(given, spans, std, labels, refined.predicted, refined.confidence_logits, refined.mie)

    def _segments(
        self, ids: Sequence[int | str | None], moved: Moved, confidence: FloatArray, progress: float
    ) -> list[RefinedSegment]:
        classes = self.spec.classes
        std = moved.std * self.spec.calibration.std_scale
        weights = awl_weight(moved.mie.astype(np.float64), progress)
        columns = (moved.given, moved.spans, std, moved.labels, moved.predicted, confidence, moved.mie, weights)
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
            for id_, given, span, stds, label, predicted, chance, mie, weight in zip(
                ids, *(column.tolist() for column in columns), strict=True
            )
        ]
