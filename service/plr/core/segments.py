"""Maths on spans: arrays [..., 2] of (start, end), in any one unit."""

from collections.abc import Sequence

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.errors import InputError

# A segment is right if it has a true segment's class and at least this tIoU with it.
RIGHT_TIOU = 0.5
_SLACK_SECONDS = 30.0
_FEWEST_TRIED = 48

_Labels = IntArray | Sequence[str | None]


def tiou(a: FloatArray, b: FloatArray) -> FloatArray:
    """Temporal intersection over union, broadcast over the leading axes. Empty spans score 0."""
    shared = np.maximum(np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0]), 0.0)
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
        one, other, overlap = _overlaps(apart[best], apart[best])
        ahead = (live[best[one]] > live[best[other]]) | ((live[best[one]] == live[best[other]]) & (one < other))
        chosen = np.delete(best, other[ahead & (overlap > (0 if sigma < np.inf else drop_above))])
        picks, decayed = np.concatenate([picks, left[chosen]]), np.concatenate([decayed, live[chosen]])
        _, near, overlap = _overlaps(apart[chosen], apart)
        np.multiply.at(live, near, np.exp(overlap**2 / -sigma) * (overlap <= drop_above))
        live[chosen], tried = -1.0, 5 * len(chosen)
        if len(picks) >= limit:
            floor = max(floor, min(np.partition(decayed, -limit)[-limit], always_keep))
    order = np.lexsort([picks, -decayed])[: max(limit, np.count_nonzero(decayed >= always_keep))]
    return picks[order], decayed[order]


def _overlaps(spans: FloatArray, ordered: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Index pairs that include all that overlap, and their tIoU. `ordered` is sorted by start."""
    firsts = np.maximum.accumulate(ordered[:, 1]).searchsorted(spans[:, 0])
    counts = np.maximum(ordered[:, 0].searchsorted(spans[:, 1]) - firsts, 0)
    own = np.arange(len(spans)).repeat(counts)
    others = np.arange(len(own)) + (firsts - counts.cumsum() + counts).repeat(counts)
    return own, others, tiou(spans.take(own, axis=0), ordered.take(others, axis=0))


def pairs_within(
    spans: FloatArray, groups: IntArray, others: FloatArray, other_groups: IntArray
) -> tuple[IntArray, IntArray]:
    """Index pairs of one group that include all that overlap."""
    # By their ranks, the edges of all groups can be laid end to end without rounding.
    values, ranks = np.unique(np.concatenate([spans, others]), return_inverse=True)
    apart = ranks.reshape(-1, 2) + len(values) * np.concatenate([groups, other_groups])[:, None] * 1.0
    order = np.argsort(apart[len(spans) :, 0], kind="stable")
    own, theirs, _ = _overlaps(apart[: len(spans)], apart[len(spans) :][order])
    return own, order[theirs]


def distinct(spans: FloatArray, scores: FloatArray, groups: IntArray, most_tiou: float = RIGHT_TIOU) -> IntArray:
    """Plain NMS within each group -> indices, best first"""
    scores = np.maximum(scores, 1e-300)
    return soft_nms(spans, scores, groups, sigma=np.inf, min_score=1e-300, limit=len(spans), drop_above=most_tiou)[0]


def vote(kept: FloatArray, spans: FloatArray, scores: FloatArray, min_tiou: float) -> FloatArray:
    """Replace each kept span by the mean of its near copies among `spans`, weighted by score x tIoU."""
    overlap = tiou(kept[:, None], spans[None])
    weights = np.where(overlap >= min_tiou, overlap * scores, 0.0)
    return weights @ spans / weights.sum(axis=1, keepdims=True)


def class_overlaps(spans: FloatArray, labels: _Labels, true_spans: FloatArray, true_labels: _Labels) -> FloatArray:
    """[N, G]: the tIoU of each span with each true one, 0 where their classes differ."""
    return tiou(spans[:, None], true_spans[None]) * (
        np.asarray(labels, object)[:, None] == np.asarray(true_labels, object)
    )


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
