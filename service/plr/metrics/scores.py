"""Scores of detections and of whole records. The truth comes first and the predictions second, with the same video ids.

Average precision follows the ActivityNet toolkit, and equal scores rank in file order. A record is right if it alone
matches a true one of its class, with an IoU above 0.5. Matching is one to one, and needs no table of all pairs.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations, Segment
from plr.core.arrays import FloatArray
from plr.core.errors import InputError
from plr.core.segments import RIGHT_TIOU

_ABOVE_RIGHT_TIOU = float(np.nextafter(RIGHT_TIOU, 1))
_RESAMPLES, _DRAWS_AT_ONCE = 10_000, 2**20
# The ActivityNet toolkit drops true segments shorter than this, and copies that agree within it.
_RESOLUTION_SECONDS = 1e-3


class DetectionScores(NamedTuple):
    ap: dict[str, FloatArray]  # for each class of the truth, at each threshold, from 0 to 1
    map: FloatArray  # at each threshold
    average_map: float


def score_detections(truth: Annotations, predictions: Annotations, thresholds: Sequence[float]) -> DetectionScores:
    true = group_truth(truth)
    counts = Counter(label for (_, label), segments in true.items() for _ in segments)
    if not counts:
        raise InputError("the truth has no segments to score against; check the file and --subset")
    scores, hits = defaultdict[str, list[float]](list), {label: [list[bool]() for _ in thresholds] for label in counts}
    for (video, label), found in group_segments(predictions).items():
        found.sort(key=lambda segment: -_score(segment))
        scores[label] += map(_score, found)
        for own, threshold in zip(hits.get(label, ()), thresholds, strict=False):
            own += match_in_order(true.get((video, label), ()), found, threshold)
    ap = {label: _average_precision(hits[label], scores[label], counts[label]) for label in sorted(counts)}
    mean_ap = np.mean(list(ap.values()), axis=0)
    return DetectionScores(ap, mean_ap, float(mean_ap.mean()))


def _score(segment: Segment) -> float:
    return 1.0 if segment.score is None else segment.score


def _average_precision(listed_hits: list[list[bool]], scores: list[float], true_count: int) -> FloatArray:
    """Area under the precision envelope, for each threshold's hits."""
    hits = np.array(listed_hits, np.bool_)[:, np.argsort(-np.array(scores), kind="stable")]
    precision = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return (envelope * hits).sum(axis=1) / true_count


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


class RecordScores(NamedTuple):
    total: Counts
    classes: dict[str, Counts]
    # Without recordings where nothing happens and nothing was found, which have no F1.
    recordings: dict[str, Counts]


def score_records(truth: Annotations, predictions: Annotations) -> RecordScores:
    true, found = group_truth(truth), group_segments(predictions)
    groups = [(group, _count(true.get(group, ()), found.get(group, ()))) for group in true | found]
    classes = total_by((label, counts) for (_, label), counts in groups)
    recordings = total_by((name, counts) for (name, _), counts in groups)
    return RecordScores(Counts.total(classes.values()), classes, recordings)


def total_by(keyed: Iterable[tuple[str, Counts]]) -> dict[str, Counts]:
    """The total under each key at which anything was counted, in order of the keys."""
    grouped = defaultdict(list)
    for key, counts in keyed:
        if any(counts):
            grouped[key].append(counts)
    return {key: Counts.total(grouped[key]) for key in sorted(grouped)}


def _count(true: Sequence[Segment], found: Sequence[Segment]) -> Counts:
    ious = list(match_best_first(sorted(true, key=lambda segment: segment.start), found, _ABOVE_RIGHT_TIOU))
    tp, split, merged = len(ious), _count_holders(true, found), _count_holders(found, true)
    return Counts(tp, len(found) - tp, len(true) - tp, split, merged, sum(ious))


def _count_holders(holders: Sequence[Segment], parts: Sequence[Segment]) -> int:
    """How many hold most of two or more of `parts`. To hold most of one, they must hold its middle."""
    rows, count = sorted(((part.start + part.end) / 2, part.start, part.end) for part in parts), 0
    for holder in holders:
        first, stop = bisect_left(rows, (holder.start,)), bisect_left(rows, (holder.end, np.inf))
        inside = map(rows.__getitem__, range(first, stop))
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


def group_segments(annotations: Annotations) -> dict[tuple[str, str], list[Segment]]:
    """By video and class, in file order."""
    groups = defaultdict(list)
    for name, video in annotations.items():
        for segment in video.segments or ():
            groups[name, segment.label or ""].append(segment)
    return dict(groups)


def group_truth(truth: Annotations) -> dict[tuple[str, str], list[Segment]]:
    """Without the segments that the toolkit drops."""
    return {group: list(_without_copies(segments)) for group, segments in group_segments(truth).items()}


def _without_copies(segments: Sequence[Segment]) -> Iterator[Segment]:
    # On a grid over start and end, a copy lies in the same cell or in one next to it.
    cells = defaultdict[tuple[float, float], set[tuple[float, float]]](set)
    for segment in segments:
        start, end = segment.start, segment.end
        if end - start >= _RESOLUTION_SECONDS:
            x, y = start // (2 * _RESOLUTION_SECONDS), end // (2 * _RESOLUTION_SECONDS)
            around = cells.keys() & product((x - 1, x, x + 1), (y - 1, y, y + 1))
            if all(max(abs(start - a), abs(end - b)) > _RESOLUTION_SECONDS for cell in around for a, b in cells[cell]):
                yield segment
            cells[x, y].add((start, end))


class Unmatched:
    """Segments that are still to be had, known by their indices."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self._by_start = sorted((segment.start, segment.end, index) for index, segment in enumerate(segments))

    def remove(self, index: int) -> None:
        del self._by_start[bisect_left(self._by_start, (self.segments[index].start, self.segments[index].end, index))]

    def nearest(self, segment: Segment, min_tiou: float) -> tuple[int, float] | None:
        """The one that overlaps `segment` most, and their tIoU. The first of equals wins."""
        start, end, rows = segment.start, segment.end, self._by_start
        if (length := end - start) <= 0:
            return None
        middle, best, best_tiou = bisect_left(rows, (start,)), None, min_tiou
        # The further away another starts, the lower its tIoU, so each side is searched only while it could do better.
        for side in (range(middle, len(rows)), range(middle - 1, -1, -1)):
            for place in side:
                first, last, index = rows[place]
                most = length / (end - first) if first < start else (end - first) / length
                if most < best_tiou * (1 - 1e-9):
                    break
                shared = (end if end < last else last) - (start if start > first else first)
                overlap = shared / (length + (last - first) - shared) if shared > 0 else 0.0
                if overlap > best_tiou or (overlap == best_tiou and (best is None or index < best)):
                    best, best_tiou = index, overlap
        return None if best is None else (best, best_tiou)


def match_in_order(true: Sequence[Segment], found: Sequence[Segment], min_tiou: float) -> list[bool]:
    """Each prediction in turn takes the unmatched true segment that it overlaps most -> whether it got one"""
    left, hits = Unmatched(true), []
    for segment in found:
        if match := left.nearest(segment, min_tiou):
            left.remove(match[0])
        hits.append(match is not None)
    return hits


def match_table(overlaps: FloatArray, min_tiou: float) -> NDArray[np.bool_]:
    """`match_in_order` for a table of tIoU [predictions, true segments]."""
    free, hits = overlaps * (overlaps >= min_tiou), np.zeros(len(overlaps), np.bool_)
    for row in np.flatnonzero(free.any(axis=1)):
        if free[row].any():
            hits[row], free[:, free[row].argmax()] = True, 0
    return hits


def match_best_first(true: Sequence[Segment], found: Sequence[Segment], min_tiou: float) -> Iterator[float]:
    """The pair that overlaps most is matched, then the best of the rest, and so on -> the tIoU of each match

    Two that are each other's nearest will be matched whatever happens to the others. Going from nearest to nearest
    finds such a pair, and all of them in a few searches for each segment (the nearest-neighbour chain).
    """
    sides, matched = (Unmatched(true), Unmatched(found)), set()
    for first in range(len(true)):
        # True segments are at its even places, and predictions at the odd ones.
        chain = [] if first in matched else [first]
        while chain:
            own, other = sides[1 - len(chain) % 2], sides[len(chain) % 2]
            if (match := other.nearest(own.segments[chain[-1]], min_tiou)) is None:
                chain.pop()
            elif chain[-2:-1] == [match[0]]:
                matched.add(chain[-1 if own is sides[0] else -2])
                own.remove(chain.pop())
                other.remove(chain.pop())
                yield match[1]
            else:
                chain.append(match[0])
