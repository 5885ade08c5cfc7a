"""The detector's dense output -> a ranked list of spans."""

import math

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.progress import counted
from plr.core.segments import soft_nms, vote
from plr.engine.manifest import Decoding
from plr.engine.network import Network

# Limits hold for each stretch of this many rows, so a long video is not cut short.
_STRETCH_ROWS = 2304
_BEFORE_NMS = 5000
# No limit drops a detection that scores this much.
_ALWAYS_KEEP = 0.1


def propose(network: Network, latent: FloatArray, decoding: Decoding) -> tuple[FloatArray, FloatArray]:
    """Run the detector over a video of any length -> spans [P, 2] and scores [P, C], before NMS"""
    if (windowing := decoding.windowing) is None:
        return network.propose(latent)[:2]
    all_spans, all_scores = [], []
    for first in counted("detecting", range(0, len(latent), windowing.rows)):
        seen = max(first - windowing.before, 0)
        spans, scores, anchors = network.propose(latent[seen : first + windowing.rows + windowing.after])
        own = ((anchors - (first - seen)) // windowing.rows == 0) & (scores > decoding.min_score).any(axis=1)
        all_spans.append(spans[own] + seen)
        all_scores.append(scores[own])
    return np.concatenate(all_spans), np.concatenate(all_scores)


def decode(
    spans: FloatArray, scores: FloatArray, rows: int, decoding: Decoding
) -> tuple[FloatArray, IntArray, FloatArray]:
    """spans [P, 2], scores [P, C] -> spans [N, 2], classes [N] and scores [N], best first. No class is -1."""
    stretches = math.ceil(rows / _STRETCH_ROWS)
    long_enough = spans[:, 1] - spans[:, 0] > decoding.min_rows
    points, classes = np.nonzero((scores > decoding.min_score) & long_enough[:, None])
    found = scores[points, classes]
    if len(found) > (most := _BEFORE_NMS * stretches):
        best = found >= min(np.partition(found, -most)[-most], _ALWAYS_KEEP)
        points, classes, found = points[best], classes[best], found[best]

    candidates = spans[points].astype(np.float64)
    kept, decayed = soft_nms(
        candidates,
        found,
        classes if decoding.nms_per_class else np.zeros_like(classes),
        sigma=decoding.nms_sigma,
        min_score=decoding.min_score,
        limit=decoding.keep * stretches,
        always_keep=_ALWAYS_KEEP,
    )
    chosen: FloatArray = candidates[kept]
    if decoding.vote_tiou is not None:
        chosen = vote(chosen, candidates, found, decoding.vote_tiou)
    return chosen, np.full_like(kept, -1) if decoding.classless else classes[kept], decayed
