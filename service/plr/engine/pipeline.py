"""Features and seconds in, segments out: resample, encode, detect, Soft-NMS, refine, filter, weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray, as_features, as_float32, check_values, is_finite
from plr.core.grid import TimeGrid, interpolate, resized_grid, rows_at
from plr.core.segments import distinct
from plr.engine.decode import decode, propose, window_posteriors
from plr.engine.latent import Latent, joined, refine_in_batches
from plr.engine.manifest import CHUNK_ROWS, ModelSpec
from plr.engine.network import Network, Query, fixed_draws
from plr.inputs.signals.features import Trace
from plr.refining.candidates import Moved, awl_weight, unchanged, unusable
from plr.schemas.base import Interval
from plr.schemas.tasks import DEFAULT_TOLERANCE, Detect, Refine, RefinedSegment
from plr.timeline.layer import decode_runs
from plr.timeline.stages import ScoredSpans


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
        self.network, self.spec = network, spec
        self._class_index = {name: index for index, name in enumerate(spec.classes)}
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
        return Encoded(latent, model_grid, grid.extent(len(array)), self, trace)

    def encode(self, features: NDArray[Any], grid: TimeGrid) -> Encoded:
        video = self.open(features, grid)
        video.latent.whole()
        return video

    @cached_property
    def _latent_width(self) -> int:
        return self.network.encode(np.zeros((1, self.spec.width), np.float32)).shape[1]

    def refine(self, video: Encoded, task: Refine) -> list[RefinedSegment]:
        """One segment for each candidate, in order."""
        calibration, (first_s, last_s) = self.spec.calibration, video.extent
        end_s = last_s + self.spec.unseen_s
        faults = unusable(task, self._class_index, (first_s, end_s))
        judged = [candidate for index, candidate in enumerate(task.candidates) if index not in faults]
        labels = np.array([self._class_index.get(candidate.label or "", -1) for candidate in judged], np.int64)
        given_s = np.array([(candidate.start, candidate.end) for candidate in task.candidates]).reshape(-1, 2)
        judged_s, fixed_s = np.delete(given_s, list(faults), axis=0), given_s[list(faults)]

        moved = self.move(video, judged_s, labels, task.tolerance, calibration.evidence_scale)
        moved = moved.keep_unseen_edges(last_s, end_s)
        spans_s = moved.allowed_spans(task.max_shift, fixed_s)
        # Confidence is in the segment that goes back to the caller, so one that was held back is judged again.
        held = (spans_s != moved.spans).any(axis=1)
        again = self.move(video, spans_s[held], moved.labels[held], 0.0, 0.0)
        moved.confidence_logits[held], moved.mie[held] = again.confidence_logits, again.mie
        # An edge that stops short of where the model would put it is wrong by that much more.
        moved = moved._replace(spans=spans_s, std=np.hypot(moved.std, (spans_s - moved.spans) / calibration.std_scale))

        ids, confidence = [candidate.id for candidate in judged], calibration.refined(moved.confidence_logits)
        refined = iter(self._segments(ids, moved, confidence, task.progress))
        return [unchanged(c, faults[i]) if i in faults else next(refined) for i, c in enumerate(task.candidates)]

    def detect(self, video: Encoded, task: Detect) -> list[RefinedSegment]:
        """Segments found from scratch and refined, the most confident first."""
        calibration, found = self.spec.calibration, self.find(video)
        confidence = calibration.detected(found.confidence_logits)
        floor = calibration.min_confidence if task.min_confidence is None else task.min_confidence
        kept = np.flatnonzero(confidence >= floor)
        return self._segments([None] * len(kept), found.take(kept), confidence[kept], task.progress)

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
        calibration, scores = self.spec.calibration, detections.confidence.clip(1e-6, 1 - 1e-6)
        moved = self.move(video, detections.spans, detections.labels, DEFAULT_TOLERANCE, calibration.evidence_scale)
        logits = np.column_stack([moved.confidence_logits, np.log(scores / (1 - scores))])
        # Refining pulls near copies onto the same edges, and no confidence would be true of both.
        kept = distinct(moved.spans, calibration.detected(logits), moved.labels)
        return moved._replace(confidence_logits=logits).take(kept)

    def move(
        self, video: Encoded, given_s: FloatArray, labels: IntArray, tolerance: float, evidence_scale: float
    ) -> Moved:
        """Refine each span by itself. A label of -1 is predicted."""
        if len(given_s) == 0:
            confidence_logits = np.empty((0, len(self.spec.calibration.refined.weights)))
            return Moved(given_s, given_s, given_s, labels, labels, confidence_logits, np.empty(0))
        inside_s = given_s.clip(*video.extent)
        settings = np.array([tolerance], np.float32), np.array([evidence_scale], np.float32), *self._draws
        query = Query(video.grid.to_rows(inside_s), labels, *settings)
        refined = refine_in_batches(self.network, video.latent, query, tolerance)
        shift_s, std_s = (column.astype(np.float64) / video.grid.rate for column in (refined.shift, refined.std))
        spans_s = (inside_s + shift_s).clip(*video.extent)
        # A span pushed off the end of the video has nothing left, so it stays where it was.
        spans_s = np.where(spans_s[:, 1:] > spans_s[:, :1], spans_s, inside_s)
        if tolerance * evidence_scale == 0:
            spans_s = given_s
        labels = np.where(labels < 0, refined.predicted, labels)
        return Moved(given_s, spans_s, std_s, labels, refined.predicted, refined.confidence_logits, refined.mie)

    def _segments(
        self, ids: Sequence[int | str | None], moved: Moved, confidence: FloatArray, progress: float
    ) -> list[RefinedSegment]:
        classes = self.spec.classes
        std = moved.std * self.spec.calibration.std_scale
        weights = awl_weight(moved.mie.astype(np.float64), progress)
        columns = (moved.given, moved.spans, std, moved.labels, moved.predicted, confidence, moved.mie, weights)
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
