"""Scores of whole records. A record is right if it alone matches a true one of its class, with an IoU above 0.5."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from plr.core.annotations import Annotations, Segment
from plr.core.segments import RIGHT_TIOU
from plr.metrics.matching import group_segments, group_truth, match_best_first

_ABOVE_RIGHT_TIOU = float(np.nextafter(RIGHT_TIOU, 1))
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
    true, found = group_truth(truth), group_segments(predictions)
    classes, recordings = defaultdict(list), defaultdict(list)
    for name, label in true | found:
        if any(counts := _count(true.get((name, label), ()), found.get((name, label), ()))):
            classes[label].append(counts)
            recordings[name].append(counts)
    return RecordScores(*({key: Counts.total(by[key]) for key in sorted(by)} for by in (classes, recordings)))


def _count(true: Sequence[Segment], found: Sequence[Segment]) -> Counts:
    ious = list(match_best_first(sorted(true, key=lambda segment: segment.start), found, _ABOVE_RIGHT_TIOU))
    tp, split, merged = len(ious), _count_holders(true, found), _count_holders(found, true)
    return Counts(tp, len(found) - tp, len(true) - tp, split, merged, sum(ious))


def _count_holders(holders: Sequence[Segment], parts: Sequence[Segment]) -> int:
    """How many hold most of two or more of `parts`. To hold most of one, they must hold its middle."""
    rows, count = sorted(((part.start + part.end) / 2, part.start, part.end) for part in parts), 0
    for holder in holders:
        inside = map(
            rows.__getitem__, range(bisect_left(rows, (holder.start,)), bisect_left(rows, (holder.end, np.inf)))
        )
        held = (1 for _, start, end in inside if min(end, holder.end) - max(start, holder.start) > (end - start) / 2)
        count += sum(islice(held, 2)) == 2
    return count


def bootstrap_interval(values: Iterable[float]) -> tuple[float, float]:
    """The central 95% of the mean, over resamples with replacement."""
    listed, rng = np.array(list(values) or [0.0]), np.random.default_rng(42)
    step = max(_DRAWS_AT_ONCE // len(listed), 1)
    sizes = ((min(step, _RESAMPLES - first), len(listed)) for first in range(0, _RESAMPLES, step))
    low, high = np.percentile(np.concatenate([rng.choice(listed, size).mean(axis=1) for size in sizes]), [2.5, 97.5])
    return float(low), float(high)
