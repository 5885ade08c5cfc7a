"""Scores of whole records. A record is right if it alone matches a true one of its class, with an IoU above 0.5."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plr.core.annotations import Annotations
from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import RIGHT_TIOU, pairs_within, tiou
from plr.metrics.grouping import Grouped, Groups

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
    numbers: Groups = {}
    true, found = Grouped.of_truth(truth, numbers), Grouped.of(predictions, numbers)
    classes, recordings = defaultdict(list), defaultdict(list)
    for (name, label), counts in zip(numbers, _match(true, found, len(numbers)), strict=True):
        if any(counts):
            classes[label].append(counts)
            recordings[name].append(counts)
    return RecordScores(*({key: Counts.total(by[key]) for key in sorted(by)} for by in (classes, recordings)))


def _match(true: Grouped, found: Grouped, groups: int) -> Iterator[Counts]:
    """For each group. The best overlaps are paired first."""
    ours, theirs = pairs_within(*found, *true)
    one, other = found.spans[ours], true.spans[theirs]
    iou = tiou(one, other)
    good = np.flatnonzero(iou > RIGHT_TIOU)
    used, claimed, hits = set(), set(), []
    for pair in good[np.argsort(-iou[good], kind="stable")].tolist():
        if ours[pair] not in used and theirs[pair] not in claimed:
            used.add(ours[pair])
            claimed.add(theirs[pair])
            hits.append(pair)
    shared = np.minimum(one[:, 1], other[:, 1]) - np.maximum(one[:, 0], other[:, 0])

    def holding(holders: IntArray, held: FloatArray) -> IntArray:
        return np.flatnonzero(np.bincount(holders[shared > np.diff(held)[:, 0] / 2]) > 1)

    matched, split, merged = (
        found.groups[ours[hits]],
        true.groups[holding(theirs, one)],
        found.groups[holding(ours, other)],
    )
    tp, predicted, wanted, *rest = (
        np.bincount(each, minlength=groups) for each in (matched, found.groups, true.groups, split, merged)
    )
    columns = tp, predicted - tp, wanted - tp, *rest, np.bincount(matched, iou[hits], groups)
    return map(Counts._make, zip(*(column.tolist() for column in columns), strict=True))


def bootstrap_interval(values: Iterable[float]) -> tuple[float, float]:
    """The central 95% of the mean, over resamples with replacement."""
    listed, rng = np.array(list(values) or [0.0]), np.random.default_rng(42)
    step = max(_DRAWS_AT_ONCE // len(listed), 1)
    sizes = ((min(step, _RESAMPLES - first), len(listed)) for first in range(0, _RESAMPLES, step))
    low, high = np.percentile(np.concatenate([rng.choice(listed, size).mean(axis=1) for size in sizes]), [2.5, 97.5])
    return float(low), float(high)
