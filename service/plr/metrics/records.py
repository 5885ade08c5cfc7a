"""Scores of whole records. A record is right if it alone matches a true one of its class, with an IoU above 0.5."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plr.core.annotations import Annotations, spans_of
from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import RIGHT_TIOU, overlapping
from plr.metrics.detection import by_class, distinct_truth

_RESAMPLES, _DRAWS_AT_ONCE = 10_000, 2**20


class Counts(NamedTuple):
    tp: int = 0
    fp: int = 0
    fn: int = 0
    # True records that hold most of two or more predictions, and predictions that hold most of two or more true ones.
    split: int = 0
    merged: int = 0
    iou_sum: float = 0.0

    @classmethod
    def total(cls, each: Iterable["Counts"]) -> "Counts":
        return cls(*map(sum, zip(*each, strict=True)))

    @property
    def precision(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)

    @property
    def recall(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)

    @property
    def f1(self) -> float:
        return 2 * self.tp / max(2 * self.tp + self.fp + self.fn, 1)

    @property
    def matched_iou(self) -> float:
        return self.iou_sum / max(self.tp, 1)


@dataclass(frozen=True)
class RecordScores:
    classes: dict[str, Counts]
    # Without recordings where nothing happens and nothing was found, which have no F1.
    recordings: dict[str, Counts]

    @property
    def total(self) -> Counts:
        return Counts.total(self.classes.values())

    def user_f1(self, users: Mapping[str, str]) -> dict[str, float]:
        """A recording that `users` lacks is a user of its own."""
        grouped = defaultdict(list)
        for name, counts in self.recordings.items():
            grouped[users.get(name, name)].append(counts)
        return {user: Counts.total(grouped[user]).f1 for user in sorted(grouped)}


def score_records(truth: Annotations, predictions: Annotations) -> RecordScores:
    true, predicted = by_class(truth), by_class(predictions)
    classes, recordings = defaultdict(list), defaultdict(list)
    for label in sorted(true.keys() | predicted.keys()):
        wanted, found = true.get(label, {}), predicted.get(label, {})
        for name in sorted(wanted.keys() | found.keys()):
            counts = _match(distinct_truth(spans_of(wanted.get(name, ()))), spans_of(found.get(name, ())))
            classes[label].append(counts)
            recordings[name].append(counts)
    return RecordScores(*({key: Counts.total(each) for key, each in by.items()} for by in (classes, recordings)))


def _match(true: FloatArray, found: FloatArray) -> Counts:
    """The best overlaps are paired first."""
    if not (len(true) and len(found)):
        return Counts(fp=len(found), fn=len(true))
    true = true[np.argsort(true[:, 0], kind="stable")]
    ours, theirs, iou = overlapping(found, true)
    good = np.flatnonzero(iou > RIGHT_TIOU)
    used, claimed, iou_sum = set(), set(), 0.0
    for pair in good[np.argsort(-iou[good], kind="stable")]:
        if ours[pair] not in used and theirs[pair] not in claimed:
            used.add(ours[pair])
            claimed.add(theirs[pair])
            iou_sum += float(iou[pair])
    shared = np.minimum(found[ours, 1], true[theirs, 1]) - np.maximum(found[ours, 0], true[theirs, 0])

    def holding(holders: IntArray, held: FloatArray) -> int:
        return int(np.count_nonzero(np.bincount(holders[shared > np.diff(held)[:, 0] / 2]) > 1))

    split, merged = holding(theirs, found[ours]), holding(ours, true[theirs])
    return Counts(len(used), len(found) - len(used), len(true) - len(used), split, merged, iou_sum)


def bootstrap_interval(values: Iterable[float]) -> tuple[float, float]:
    """The central 95% of the mean, over resamples with replacement."""
    listed, rng = np.array(list(values) or [0.0]), np.random.default_rng(42)
    step = max(_DRAWS_AT_ONCE // len(listed), 1)
    sizes = ((min(step, _RESAMPLES - first), len(listed)) for first in range(0, _RESAMPLES, step))
    low, high = np.percentile(np.concatenate([rng.choice(listed, size).mean(axis=1) for size in sizes]), [2.5, 97.5])
    return float(low), float(high)
