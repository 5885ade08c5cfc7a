"""Matching predictions one to one with true segments, with no table of all pairs."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations, Segment
from plr.core.arrays import FloatArray

# The ActivityNet toolkit drops true segments shorter than this, and copies that agree within it.
_RESOLUTION_SECONDS = 1e-3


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
