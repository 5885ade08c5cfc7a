"""Features and seconds in, segments out: resample, encode, detect, Soft-NMS, refine, filter, weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plr.core.arrays import FloatArray, IntArray, as_array, as_features, check_layout, check_values
from plr.core.errors import InputError, about, some
from plr.core.grid import TimeGrid, interpolate, resize, resized_grid, rows_at
from plr.core.layout import keep_layout
from plr.core.segments import check_interval, distinct
from plr.core.weights import awl_weight
from plr.engine.decode import decode, propose
from plr.engine.manifest import CHUNK_ROWS, ModelSpec, Synthesis
from plr.engine.network import Network, Query, Refined
from plr.schemas import DEFAULT_TOLERANCE, Candidate, DetectOptions, Interval, RefinedSegment, RefineOptions

# Candidates a call to the network: few enough to stay in the cache.
_BATCH = 256
# In a span's lengths to either side: beyond its furthest move, the votes' jitter and their context.
_REFINER_REACH = 8


@dataclass(frozen=True)
class Encoded:
    """A video that has been through one model's encoder."""

    latent: FloatArray
    grid: TimeGrid
    extent: tuple[float, float]
    made_by: "Pipeline"


class Moved(NamedTuple):
    """The refiner's result for N segments, in seconds and before calibration."""

    given: FloatArray
    spans: FloatArray
    std: FloatArray
    labels: IntArray
    predicted: IntArray
    support: FloatArray
    mie: FloatArray

    def take(self, indices: IntArray | slice) -> "Moved":
        return Moved._make(column[indices] for column in self)


def fixed_draws(synthesis: Synthesis) -> tuple[FloatArray, FloatArray]:
    """Jitter [K, 2] and noise [K, bins, W] for boundary synthesis: the same for every request."""
    # RandomState, whose stream NumPy promises never to change. Opposite pairs add no net drift.
    rng = np.random.RandomState(0)

    def paired(scale: float, *shape: int) -> FloatArray:
        half = rng.standard_normal((synthesis.votes // 2, *shape)) * scale
        return np.concatenate([half, -half, np.zeros((synthesis.votes % 2, *shape))]).astype(np.float32)

    return paired(synthesis.jitter, 2).clip(-0.4, 0.4), paired(synthesis.noise, *synthesis.noise_shape)


class Pipeline:
    def __init__(self, network: Network, spec: ModelSpec) -> None:
        self._network, self._spec = network, spec
        self._class_index = {name: index for index, name in enumerate(spec.classes)}
        self._draws = fixed_draws(spec.synthesis)

    def model_rows(self, rows: int, grid: TimeGrid) -> int:
        return self._spec.resize_rows or rows_at(self._spec.grid.rate, rows, grid)

    def encode(self, features: ArrayLike, grid: TimeGrid) -> Encoded:
        array = as_array(features)
        check_layout(array.shape, array.dtype, self._spec.width)
        rows = self.model_rows(len(array), grid)
        if max(rows, len(array)) <= CHUNK_ROWS:
            latent = self._network.encode(resize(as_features(array), grid, rows)[0])
        else:
            latent = self._encode_long(array, rows)
        model_grid = grid if rows == len(array) else resized_grid(grid, len(array), rows)
        return Encoded(latent, model_grid, grid.extent(len(array)), self)

    def _encode_long(self, array: NDArray[Any], rows: int) -> FloatArray:
        """In chunks that overlap by all that a row depends on, so they change no result."""
        check_values(array)
        reach, size = (self._spec.encoder_reach, CHUNK_ROWS) if self._spec.encoder_reach else (0, rows)
        latent: FloatArray = np.empty(0)
        for first in range(0, rows, size):
            seen = slice(max(first - reach, 0), first + size + reach)
            chunk = as_features(array[seen]) if rows == len(array) else interpolate(array, rows, seen)
            encoded = self._network.encode(chunk)[first - seen.start :][:size]
            latent = latent if first else np.empty((rows, encoded.shape[1]), encoded.dtype)
            latent[first : first + size] = encoded
        return latent

    def refine(self, video: Encoded, options: RefineOptions) -> list[RefinedSegment]:
        """One segment for each candidate, in order."""
        candidates, calibration = options.candidates, self._spec.calibration
        labels = np.array([self._check(c, n, video) for n, c in enumerate(candidates, 1)], np.int64)
        given = np.array([(c.start, c.end) for c in candidates]).reshape(-1, 2)
        moved = self.move(video, given, labels, options.tolerance, calibration.trust)

        cap = np.inf if options.max_shift is None else options.max_shift
        spans = keep_layout(given, moved.spans.clip(given - cap, given + cap), moved.std)
        # Confidence is in the segment that goes back to the caller, so one that was held back is judged again.
        if (held := (spans != moved.spans).any(axis=1)).any():
            again = self.move(video, spans[held], moved.labels[held], 0.0, 0.0)
            moved.support[held], moved.mie[held] = again.support, again.mie
        # An edge that stops short of where the model would put it is wrong by that much more.
        std = np.hypot(moved.std, (spans - moved.spans) / calibration.std_scale)
        ids = [candidate.id for candidate in candidates]
        confidence = calibration.refined(moved.support)
        return self._segments(ids, moved._replace(spans=spans, std=std), confidence, options.progress)

    def detect(self, video: Encoded, options: DetectOptions) -> list[RefinedSegment]:
        """Segments found from scratch and refined, the most confident first."""
        calibration = self._spec.calibration
        found = self.find(video, calibration.trust)
        confidence = calibration.detected(found.support)
        floor = calibration.min_confidence if options.min_confidence is None else options.min_confidence
        kept = np.flatnonzero(confidence >= floor)
        return self._segments([None] * len(kept), found.take(kept), confidence[kept], options.progress)

    def detections(self, video: Encoded) -> tuple[FloatArray, IntArray, FloatArray]:
        """The detector's own segments -> spans in seconds, classes (-1 for none) and scores, the best first"""
        decoding = self._spec.decoding
        rows, labels, scores = decode(*propose(self._network, video.latent, decoding), len(video.latent), decoding)
        spans = video.grid.to_seconds(rows).clip(*video.extent)
        in_video = spans[:, 1] > spans[:, 0]
        return spans[in_video], labels[in_video], scores[in_video]

    def find(self, video: Encoded, trust: float) -> Moved:
        """The detector's segments, refined, the most confident first. The logit of its score joins their support."""
        spans, labels, scores = self.detections(video)
        moved = self.move(video, spans, labels, DEFAULT_TOLERANCE, trust)
        scores = scores.clip(1e-6, 1 - 1e-6)
        moved = moved._replace(support=np.column_stack([moved.support, np.log(scores / (1 - scores))]))
        # Refining pulls near copies onto the same edges, and no confidence would be true of both.
        return moved.take(distinct(moved.spans, self._spec.calibration.detected(moved.support), moved.labels))

    def move(self, video: Encoded, given: FloatArray, labels: IntArray, tolerance: float, trust: float) -> Moved:
        """Refine each span by itself. A label of -1 is predicted."""
        if len(given) == 0:
            support = np.empty((0, len(self._spec.calibration.refined.weights)))
            return Moved(given, given, given, labels, labels, support, np.empty(0))
        inside = given.clip(*video.extent)
        refined = self._run_refiner(video.latent, video.grid.to_rows(inside), labels, tolerance, trust)
        shift, std = (column.astype(np.float64) / video.grid.rate for column in (refined.shift, refined.std))
        spans = (inside + shift).clip(*video.extent)
        # A span pushed off the end of the video has nothing left, so it stays where it was.
        spans = np.where(spans[:, 1:] > spans[:, :1], spans, inside) if tolerance * trust else given
        labels = np.where(labels < 0, refined.predicted, labels)
        return Moved(given, spans, std, labels, refined.predicted, refined.support, refined.mie)

    def _run_refiner(
        self, latent: FloatArray, spans: FloatArray, labels: IntArray, tolerance: float, trust: float
    ) -> Refined:
        """In batches of spans that start in the same chunk, each with only the stretch of latent that it can read."""
        shared = np.array([tolerance], np.float32), np.array([trust], np.float32), *self._draws
        chunks = (spans[:, 0] // CHUNK_ROWS).clip(0, (len(latent) - 1) // CHUNK_ROWS).astype(np.int64)
        order, batches = np.argsort(chunks, kind="stable"), []
        for group in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1):
            for own in (group[i : i + _BATCH] for i in range(0, len(group), _BATCH)):
                reach = _REFINER_REACH * np.diff(spans[own])[:, 0] + 2
                # Whole chunks, so that a span's rounding hardly ever depends on the others in its batch.
                low, high = (spans[own, 0] - reach).min(), (spans[own, 1] + reach).max()
                first, stop = max(int(low // CHUNK_ROWS), 0) * CHUNK_ROWS, (int(high // CHUNK_ROWS) + 1) * CHUNK_ROWS
                rows = (spans[own] - first).astype(np.float32)
                # float32 can round a very short span to nothing.
                rows[:, 1] = np.maximum(rows[:, 1], np.nextafter(rows[:, 0] + 1e-3, np.inf))
                batches.append(self._network.refine(latent[first:stop], Query(rows, labels[own], *shared)))
        back = np.argsort(order)
        return Refined(*(np.concatenate(column)[back] for column in zip(*batches, strict=True)))

    def _check(self, candidate: Candidate, number: int, video: Encoded) -> int:
        """The candidate's class index, or -1 if it has no label."""
        name = f"candidate {number}" + ("" if candidate.id is None else f" (id {some([str(candidate.id)])})")
        with about(name):
            check_interval(candidate.start, candidate.end, video.extent)
            if candidate.label is None:
                return -1
            if candidate.label not in self._class_index:
                likely = get_close_matches(candidate.label[:80], self._spec.classes, n=3, cutoff=0.5)
                choices = some(dict.fromkeys([*likely, *self._spec.classes]), limit=10)
                raise InputError(f"unknown label {some([candidate.label])}; leave it out or use one of {choices}")
            return self._class_index[candidate.label]

    def _segments(
        self, ids: Sequence[int | str | None], moved: Moved, confidence: FloatArray, progress: float
    ) -> list[RefinedSegment]:
        classes = self._spec.classes
        std = moved.std * self._spec.calibration.std_scale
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
