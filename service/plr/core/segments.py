"""Maths on spans: arrays [..., 2] of (start, end), in any one unit."""

from collections.abc import Iterator, Sequence

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.errors import InputError

# A segment is right if it has a true segment's class and at least this tIoU with it.
RIGHT_TIOU = 0.5
_SLACK_SECONDS = 30.0
_FEWEST_TRIED = 48
_PAIRS_AT_ONCE = 2**15

_Labels = IntArray | Sequence[str | None]
_Pairs = Iterator[tuple[IntArray, IntArray, FloatArray]]


def tiou(a: FloatArray, b: FloatArray) -> FloatArray:
    """Temporal intersection over union, broadcast over the leading axes. Empty spans score 0."""
    # Named, as mypy takes minutes over these calls when they are nested.
    start: FloatArray = np.maximum(a[..., 0], b[..., 0])
    end: FloatArray = np.minimum(a[..., 1], b[..., 1])
    shared = (end - start).clip(0)
    union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - shared
    return shared / np.maximum(union, 1e-30)


def soft_nms(
    spans: FloatArray,
    scores: FloatArray,
    groups: IntArray,
    *,
    sigma: float,
    min_score: float,
    limit: int,
    always_keep: float = np.inf,
    drop_above: float = 1.0,
) -> tuple[IntArray, FloatArray]:
    """Gaussian Soft-NMS (Bodla et al. 2017) within each group -> (indices, decayed scores), best first.

    Stops after `limit` picks, unless the next one still scores `always_keep` or more. A span whose
    tIoU with a pick exceeds `drop_above` goes at once; with an infinite `sigma`, that is plain NMS.
    """
    if len(spans) == 0:
        return np.empty(0, np.int64), np.empty(0)
    # With the groups laid end to end and sorted by start, all that a span overlaps lies in one slice.
    apart = spans.astype(np.float64) + (groups * (float(np.ptp(spans)) + 1))[:, None]
    left = np.argsort(apart[:, 0], kind="stable")
    apart, live = apart[left], scores[left].astype(np.float64)
    picks, decayed, floor, tried = np.empty(0, np.int64), np.empty(0), min_score, limit
    # Scores only fall, so a span that no better one affects has its final score. All such are picked at once.
    while (alive := np.flatnonzero(live >= floor)).size:
        left, apart, live = left[alive], apart.take(alive, axis=0), live[alive]
        tried = min(max(tried, _FEWEST_TRIED), len(live))
        best = np.flatnonzero(live >= np.partition(live, -tried)[-tried])
        best = np.sort(best[np.argsort(-live[best], kind="stable")[:tried]])
        beaten = np.zeros(len(live), np.bool_)
        for one, other, overlap in _sorted_pairs(apart[best], apart[best], best, best):
            ahead = (live[one] > live[other]) | ((live[one] == live[other]) & (one < other))
            beaten[other[ahead & (overlap > (0 if sigma < np.inf else drop_above))]] = True
        chosen = best[~beaten[best]]
        picks, decayed = np.concatenate([picks, left[chosen]]), np.concatenate([decayed, live[chosen]])
        for _, near, overlap in _sorted_pairs(apart[chosen], apart, chosen, np.arange(len(live))):
            np.multiply.at(live, near, np.exp(overlap**2 / -sigma) * (overlap <= drop_above))
        live[chosen], tried = -1.0, 5 * len(chosen)
        if len(picks) >= limit:
            floor = max(floor, min(np.partition(decayed, -limit)[-limit], always_keep))
    order = np.lexsort([picks, -decayed])[: max(limit, np.count_nonzero(decayed >= always_keep))]
    return picks[order], decayed[order]


def overlapping_pairs(spans: FloatArray, others: FloatArray) -> _Pairs:
    """Index pairs that include all that overlap, and their tIoU, in batches. One batch has all of a span's."""
    order, other_order = np.argsort(spans[:, 0]), np.argsort(others[:, 0], kind="stable")
    return _sorted_pairs(spans[order], others[other_order], order, other_order)


def _sorted_pairs(spans: FloatArray, others: FloatArray, indices: IntArray, other_indices: IntArray) -> _Pairs:
    """Of spans in order of their starts, which are reported under the indices given."""
    firsts = np.maximum.accumulate(others[:, 1]).searchsorted(spans[:, 0])
    counts = np.maximum(others[:, 0].searchsorted(spans[:, 1]) - firsts, 0)
    if len(spans) < 2 or counts.sum() <= _PAIRS_AT_ONCE:
        own = np.arange(len(spans)).repeat(counts)
        theirs = np.arange(len(own)) + (firsts - counts.cumsum() + counts).repeat(counts)
        yield indices[own], other_indices[theirs], tiou(spans.take(own, axis=0), others.take(theirs, axis=0))
        return
    # One long span stretches every slice back to itself. Each half keeps only what reaches into it, which undoes that.
    for half in (slice(len(spans) // 2), slice(len(spans) // 2, None)):
        near = np.flatnonzero((others[:, 1] > spans[half][0, 0]) & (others[:, 0] < spans[half, 1].max()))
        yield from _sorted_pairs(spans[half], others.take(near, axis=0), indices[half], other_indices[near])


def distinct(spans: FloatArray, scores: FloatArray, groups: IntArray, most_tiou: float = RIGHT_TIOU) -> IntArray:
    """Plain NMS within each group -> indices, best first"""
    scores = np.maximum(scores, 1e-300)
    return soft_nms(spans, scores, groups, sigma=np.inf, min_score=1e-300, limit=len(spans), drop_above=most_tiou)[0]


def vote(kept: FloatArray, spans: FloatArray, scores: FloatArray, min_tiou: float) -> FloatArray:
    """Replace each kept span by the mean of its near copies among `spans`, weighted by score x tIoU."""
    sums = np.zeros((3, len(kept)))
    for own, near, overlap in overlapping_pairs(kept, spans):
        weights = overlap * scores[near] * (overlap >= min_tiou)
        sums += [np.bincount(own, weights * column, len(kept)) for column in (*spans[near].T, 1)]
    return (sums[:2] / sums[2]).T


def class_overlaps(spans: FloatArray, labels: _Labels, true_spans: FloatArray, true_labels: _Labels) -> FloatArray:
    """[N, G]: the tIoU of each span with each true one, 0 where their classes differ."""
    same_class = np.asarray(labels, object)[:, None] == np.asarray(true_labels, object)
    return tiou(spans[:, None], true_spans[None]) * same_class


def check_order(start: float, end: float) -> None:
    if end <= start:
        raise InputError(f"it ends at {end:g} s but starts at {start:g} s; the end must be after the start")


def check_interval(start: float, end: float, extent: tuple[float, float]) -> None:
    """Refuse an interval in seconds that is empty, or that cannot be meant for its video."""
    check_order(start, end)
    first, last = extent
    outside = min(end, last) <= max(start, first)
    # Frames or milliseconds taken for seconds overshoot by more than a whole video.
    if outside or max(first - start, end - last) > max(last - first, _SLACK_SECONDS):
        raise InputError(
            f"{start:g} to {end:g} s is {'wholly' if outside else 'far'} outside the video, whose features cover "
            f"{first:g} to {last:g} s; give times in seconds, and check the rate"
        )
