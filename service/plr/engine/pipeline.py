"""Features and seconds in, segments out: resample, encode, detect, Soft-NMS, refine, filter, weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
from numpy.typing import ArrayLike

from plr.core.arrays import FloatArray, IntArray, as_features
from plr.core.errors import InputError, about, some
from plr.core.grid import TimeGrid, resize, rows_at
from plr.core.segments import check_interval
from plr.core.weights import awl_weight
from plr.engine.decode import decode
from plr.engine.manifest import ModelSpec, Synthesis
from plr.engine.network import Network, Query, Refined
from plr.schemas import DEFAULT_TOLERANCE, Candidate, DetectOptions, Interval, RefinedSegment, RefineOptions

# Candidates a call to the network; bounds its memory.
_BATCH = 256


@dataclass(frozen=True)
class Encoded:
    """A video that has been through one model's encoder."""

    latent: FloatArray
    grid: TimeGrid
    extent: tuple[float, float]
    made_by: "Pipeline"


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
        array = as_features(features, self._spec.width)
        resampled, model_grid = resize(array, grid, self.model_rows(len(array), grid))
        return Encoded(self._network.encode(resampled), model_grid, grid.extent(len(array)), self)

    def refine(self, video: Encoded, options: RefineOptions) -> list[RefinedSegment]:
        """One segment for each candidate, in order."""
        candidates = options.candidates
        labels = np.array([self._check(c, n, video) for n, c in enumerate(candidates, 1)], np.int64)
        given = np.array([(c.start, c.end) for c in candidates]).reshape(-1, 2)
        spans, refined = self._move(video, given, labels, options.tolerance)
        if options.tolerance == 0:
            spans = given
        if options.max_shift is not None:
            spans = spans.clip(given - options.max_shift, given + options.max_shift)
        return self._segments([c.id for c in candidates], given, spans, labels, refined, options.progress)

    def detect(self, video: Encoded, options: DetectOptions) -> list[RefinedSegment]:
        """Segments found from scratch and refined, the most confident first."""
        decoding = self._spec.decoding
        rows, labels, scores = decode(*self._network.propose(video.latent), len(video.latent), decoding)
        found = video.grid.to_seconds(rows).clip(*video.extent)
        in_video = found[:, 1] > found[:, 0]
        found, labels, scores = found[in_video], labels[in_video], scores[in_video]

        spans, refined = self._move(video, found, labels, DEFAULT_TOLERANCE)
        # The detector's score carries Soft-NMS's penalty for duplicates, which the refiner cannot see.
        confidence = np.sqrt(scores * refined.confidence)
        floor = decoding.min_confidence if options.min_confidence is None else options.min_confidence
        kept = np.argsort(-confidence, kind="stable")[: np.count_nonzero(confidence >= floor)]
        refined = Refined._make(column[kept] for column in refined._replace(confidence=confidence))
        return self._segments([None] * len(kept), found[kept], spans[kept], labels[kept], refined, options.progress)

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

    def _move(
        self, video: Encoded, given: FloatArray, labels: IntArray, tolerance: float
    ) -> tuple[FloatArray, Refined]:
        """Run the refiner -> the moved spans, and its output with `shift` and `std` in seconds."""
        if len(given) == 0:
            return given, Refined(given, given, labels, np.empty(0), np.empty(0))
        inside = given.clip(*video.extent)
        rows = video.grid.to_rows(inside).astype(np.float32)
        # Far into a long video, float32 can round a very short span to nothing.
        rows[:, 1] = np.maximum(rows[:, 1], np.nextafter(rows[:, 0] + 1e-3, np.inf))
        shared = np.array([tolerance], np.float32), *self._draws
        batches = [
            self._network.refine(video.latent, Query(rows[i : i + _BATCH], labels[i : i + _BATCH], *shared))
            for i in range(0, len(rows), _BATCH)
        ]
        refined = Refined(*(np.concatenate(column) for column in zip(*batches, strict=True)))
        shift, std = (column.astype(np.float64) / video.grid.rate for column in (refined.shift, refined.std))
        spans = (inside + shift).clip(*video.extent)
        # A span pushed off the end of the video has nothing left, so it stays where it was.
        spans = np.where(spans[:, 1:] > spans[:, :1], spans, inside)
        return spans, refined._replace(shift=shift, std=std)

    def _segments(
        self,
        ids: Sequence[int | str | None],
        given: FloatArray,
        spans: FloatArray,
        labels: IntArray,
        refined: Refined,
        progress: float,
    ) -> list[RefinedSegment]:
        classes = self._spec.classes
        labels = np.where(labels < 0, refined.predicted, labels)
        weights = awl_weight(refined.mie.astype(np.float64), progress)
        columns = (given, spans, labels, refined.predicted, refined.confidence, refined.mie, weights, refined.std)
        return [
            RefinedSegment(
                id=id_,
                start=span[0],
                end=span[1],
                label=classes[label],
                predicted_label=classes[predicted],
                confidence=confidence,
                mie=mie,
                weight=weight,
                start_std=std[0],
                end_std=std[1],
                original=Interval(start=original[0], end=original[1]),
            )
            for id_, original, span, label, predicted, confidence, mie, weight, std in zip(
                ids, *(column.tolist() for column in columns), strict=True
            )
        ]
