"""Detection scores. The truth comes first and the predictions second; both use the same video ids.

Average precision follows the ActivityNet toolkit. Equal scores rank in file order.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations, Segment
from plr.core.arrays import FloatArray
from plr.core.errors import InputError
from plr.metrics.matching import group_segments, group_truth, match_in_order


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
    true, counts = group_truth(truth), Counter[str]()
    for (_, label), segments in true.items():
        counts[label] += len(segments)
    if not counts.total():
        raise InputError("the truth has no segments to score against; check the file and --subset")
    scores, hits = defaultdict[str, list[float]](list), {label: [list[bool]() for _ in thresholds] for label in counts}
    for (video, label), found in group_segments(predictions).items():
        found.sort(key=lambda segment: -_score(segment))
        scores[label] += map(_score, found)
        for own, threshold in zip(hits.get(label, ()), thresholds, strict=False):
            own += match_in_order(true.get((video, label), ()), found, threshold)
    return DetectionScores(
        {label: _average_precision(hits[label], scores[label], counts[label]) for label in sorted(+counts)}
    )


def _score(segment: Segment) -> float:
    return 1.0 if segment.score is None else segment.score


def claims(overlaps: FloatArray, thresholds: list[float]) -> NDArray[np.bool_]:
    """`match_in_order` for a table of tIoU [predictions, true segments] -> [thresholds, predictions]"""
    hits = np.zeros((len(thresholds), len(overlaps)), np.bool_)
    for own, threshold in zip(hits, thresholds, strict=True):
        free = overlaps * (overlaps >= threshold)
        for row in np.flatnonzero(free.any(axis=1)):
            if free[row, best := free[row].argmax()]:
                own[row], free[:, best] = True, 0
    return hits


def _average_precision(listed_hits: list[list[bool]], scores: list[float], true_count: int) -> FloatArray:
    """Area under the precision envelope, for each threshold's hits."""
    hits = np.array(listed_hits, np.bool_)[:, np.argsort(-np.array(scores), kind="stable")]
    precision = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return (envelope * hits).sum(axis=1) / true_count
