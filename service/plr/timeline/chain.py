"""Overlapping detections -> the one timeline that is expected to hold the most right records.

A timeline is a chain of detections whose middles do not overlap. Its weight is the product of their odds, and of how
usual each step from one class to the next is. A record's confidence is the share of all that weight which includes it.
"""

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.timeline.types import ScoredSpans

# Neighbours may overlap by this share of their lengths, and then meet in between.
_OVERLAP_SHARE = 0.15
_MIN_CONFIDENCE = 0.01


def best_timeline(found: ScoredSpans, std: FloatArray, order: FloatArray, floor: float) -> ScoredSpans:
    """`std` [N, 2] is each edge's uncertainty and `order` [C, C] scores a class after another."""
    std, found = std[likely := found.confidence > _MIN_CONFIDENCE], found.take(likely)
    middles = found.spans + _OVERLAP_SHARE * np.diff(found.spans) * [1, -1]
    chance = found.confidence.clip(max=1 - 1e-6)
    odds = np.log(chance / (1 - chance))
    up_to, total = _chain_weights(middles, found.labels, odds, order)
    onwards, _ = _chain_weights(-middles[:, ::-1], found.labels, odds, order.T)
    found = found._replace(confidence=np.exp(up_to + onwards - odds - total).clip(max=1))
    chosen = _best_chain(middles, found.confidence - floor)

    spans, variance = found.spans[chosen], std[chosen] ** 2 + 1e-12
    overlap = np.maximum(spans[:-1, 1] - spans[1:, 0], 0)
    # The surer edge gives way less, and neither gives up its middle.
    meeting = spans[:-1, 1] - overlap * variance[:-1, 1] / (variance[:-1, 1] + variance[1:, 0])
    meeting = meeting.clip(middles[chosen[:-1], 1], middles[chosen[1:], 0])
    spans[:-1, 1][overlap > 0] = spans[1:, 0][overlap > 0] = meeting[overlap > 0]
    return found.take(chosen)._replace(spans=spans)


def _sort_by_end(spans: FloatArray) -> tuple[list[int], list[int]]:
    """-> the spans in order of their ends, and for each how many of those are over when it starts"""
    order = np.argsort(spans[:, 1], kind="stable")
    over = np.minimum(spans[order, 1].searchsorted(spans[order, 0], "right"), np.arange(len(order)))
    return order.tolist(), over.tolist()


def _chain_weights(
    spans: FloatArray, labels: IntArray, odds: FloatArray, order: FloatArray
) -> tuple[FloatArray, float]:
    """-> the log weight of the chains that end with each span, and of all chains"""
    # Of the chains among the first n spans, by their last class. The last column is the empty chain.
    among = np.full((len(spans) + 1, len(order) + 1), -np.inf)
    among[0, -1] = 0
    into, ending = np.pad(order.T, ((0, 0), (0, 1))), np.empty(len(spans))
    for count, (index, over) in enumerate(zip(*_sort_by_end(spans), strict=True)):
        label = labels[index]
        ending[index] = np.logaddexp.reduce(among[over] + into[label]) + odds[index]
        among[count + 1] = among[count]
        among[count + 1, label] = np.logaddexp(among[count, label], ending[index])
    return ending, float(np.logaddexp.reduce(among[-1]))


def _best_chain(spans: FloatArray, gains: FloatArray) -> IntArray:
    """Weighted interval scheduling -> indices, in order of time"""
    order, over = _sort_by_end(spans)
    best = [0.0]
    for gain, before in zip(gains[order].tolist(), over, strict=True):
        best.append(max(best[-1], best[before] + gain))
    chosen, count = [], len(order)
    while count:
        if best[count] > best[count - 1]:
            chosen.append(order[count - 1])
            count = over[count - 1]
        else:
            count -= 1
    return np.array(chosen[::-1], np.int64)
