"""Detection scores. The truth comes first and the predictions second; both use the same video ids.

Average precision follows the ActivityNet toolkit. Equal scores rank in file order.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations, Segment, spans_of
from plr.core.arrays import FloatArray
from plr.core.errors import InputError
from plr.core.segments import tiou
from plr.metrics.grouping import Grouped, Groups

_ByVideo = dict[str, list[Segment]]


@dataclass(frozen=True)
class DetectionScores:
    ap: dict[str, FloatArray]  # for each class of the truth, at each threshold, from 0 to 1

    @property
    def map(self) -> FloatArray:
        return np.mean(list(self.ap.values()), axis=0)

    @property
    def average_map(self) -> float:
        return float(self.map.mean())


def score_detections(truth: Annotations, predictions: Annotations, thresholds: Sequence[float]) -> DetectionScores:
    numbers: Groups = {}
    grouped, predicted = Grouped.of_truth(truth, numbers), _by_class(predictions)
    order = np.argsort(grouped.groups, kind="stable")
    parts = np.split(grouped.spans[order], grouped.groups[order].searchsorted(np.arange(1, len(numbers))))
    true: defaultdict[str, dict[str, FloatArray]] = defaultdict(dict)
    for (video, label), spans in zip(numbers, parts, strict=False):
        true[label][video] = spans
    ap = {}
    for label in sorted(true):
        if count := sum(map(len, true[label].values())):
            ap[label] = _average_precision(_ranked_hits(true[label], predicted.get(label, {}), list(thresholds)), count)
    if not ap:
        raise InputError("the truth has no segments to score against; check the file and --subset")
    return DetectionScores(ap)


def _by_class(annotations: Annotations) -> dict[str, _ByVideo]:
    grouped: defaultdict[str, _ByVideo] = defaultdict(lambda: defaultdict(list))
    for name, video in annotations.items():
        for segment in video.segments or ():
            grouped[segment.label or ""][name].append(segment)
    return grouped


def _ranked_hits(true: dict[str, FloatArray], predicted: _ByVideo, thresholds: list[float]) -> NDArray[np.bool_]:
    """Whether each prediction of one class is right [thresholds, predictions], best score first."""
    scores, hits = [np.empty(0)], [np.empty((len(thresholds), 0), np.bool_)]
    for video, segments in predicted.items():
        own = np.array([1.0 if segment.score is None else segment.score for segment in segments])
        order = np.argsort(-own, kind="stable")
        overlaps = tiou(spans_of(segments)[order, None], true.get(video, np.empty((0, 2)))[None])
        scores.append(own[order])
        hits.append(claims(overlaps, thresholds))
    return np.concatenate(hits, axis=1)[:, np.argsort(-np.concatenate(scores), kind="stable")]


def claims(overlaps: FloatArray, thresholds: list[float]) -> NDArray[np.bool_]:
    """In rank order, each prediction claims the unclaimed true segment that it overlaps most.

    overlaps [predictions, true segments] -> whether each claimed one [thresholds, predictions]
    """
    hits = np.zeros((len(thresholds), len(overlaps)), np.bool_)
    rows, columns = np.nonzero(overlaps >= min(thresholds))
    pairs = sorted(zip(rows.tolist(), (-overlaps[rows, columns]).tolist(), columns.tolist(), strict=True))
    for level, threshold in enumerate(thresholds):
        claimed, last_hit = set(), -1
        for prediction, minus_overlap, target in pairs:
            if -minus_overlap >= threshold and prediction != last_hit and target not in claimed:
                claimed.add(target)
                last_hit = prediction
                hits[level, prediction] = True
    return hits


def _average_precision(hits: NDArray[np.bool_], true_count: int) -> FloatArray:
    """Area under the precision envelope, for each row of `hits`."""
    precision = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return (envelope * hits).sum(axis=1) / true_count
