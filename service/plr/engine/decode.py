"""Running a detector over a whole video: for a ranked list of spans, or for window classifiers' class chances."""

import math

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.grid import TimeGrid
from plr.core.progress import counted
from plr.core.segments import soft_nms, vote
from plr.engine.manifest import Decoding, ModelSpec
from plr.engine.network import Network
from plr.inputs.signals.features import Trace, windows_at
from plr.timeline.smoothing import Posteriors

# Limits hold for each stretch of this many rows, so a long video is not cut short.
_STRETCH_ROWS = 2304
_BEFORE_NMS = 5000
# No limit drops a detection that scores this much.
_ALWAYS_KEEP = 0.1
_SAMPLES_AT_ONCE = 2**15


def propose(network: Network, latent: FloatArray, decoding: Decoding) -> tuple[FloatArray, FloatArray]:
    """Run the detector over a video of any length -> spans [P, 2] and scores [P, C], before NMS"""
    if (windowing := decoding.windowing) is None:
        return network.propose(latent)[:2]
    all_spans, all_scores = [], []
    for first in counted("detecting", range(0, len(latent), windowing.rows)):
        seen = max(first - windowing.before, 0)
        spans_rows, scores, anchors = network.propose(latent[seen : first + windowing.rows + windowing.after])
        own = ((anchors - (first - seen)) // windowing.rows == 0) & (scores > decoding.min_score).any(axis=1)
        all_spans.append(spans_rows[own] + seen)
        all_scores.append(scores[own])
    return np.concatenate(all_spans), np.concatenate(all_scores)


def decode(
    spans_rows: FloatArray, scores: FloatArray, rows: int, decoding: Decoding
) -> tuple[FloatArray, IntArray, FloatArray]:
    """spans [P, 2], scores [P, C] -> spans [N, 2], classes [N] and scores [N], best first. No class is -1."""
    stretches, floor = math.ceil(rows / _STRETCH_ROWS), decoding.min_score
    long_enough = spans_rows[:, 1] - spans_rows[:, 0] > decoding.min_rows
    points, classes = np.nonzero((scores > floor) & long_enough[:, None])
    found = scores[points, classes]
    if len(found) > (most := _BEFORE_NMS * stretches):
        best = found >= min(np.partition(found, -most)[-most], _ALWAYS_KEEP)
        points, classes, found = points[best], classes[best], found[best]

    candidates = spans_rows[points].astype(np.float64)
    groups, limit = classes if decoding.nms_per_class else np.zeros_like(classes), decoding.keep * stretches
    kept, decayed = soft_nms(
        candidates, found, groups, sigma=decoding.nms_sigma, min_score=floor, limit=limit, always_keep=_ALWAYS_KEEP
    )
    chosen: FloatArray = candidates[kept]
    if decoding.vote_tiou is not None:
        chosen = vote(chosen, candidates, found, decoding.vote_tiou)
    return chosen, np.full_like(kept, -1) if decoding.classless else classes[kept], decayed


def window_posteriors(network: Network, spec: ModelSpec, trace: Trace | None) -> list[Posteriors]:
    """For each scale of a model's window classifiers, if it has any. All have one grid. A dropout is background."""
    classifiers, signal_spec = spec.classifiers, spec.signal_spec
    if not (classifiers and signal_spec and trace):
        return []
    lengths, hop = classifiers.samples(signal_spec)
    centres = np.arange(min(hop, len(trace.samples)) // 2, len(trace.samples), hop)
    batch = max(_SAMPLES_AT_ONCE // max(lengths), 1)
    parts = (centres[first : first + batch] for first in counted("windows", range(0, len(centres), batch)))
    chances = np.concatenate([network.classify(windows_at(trace.samples, part, max(lengths))) for part in parts])
    begins = trace.grid.offset - 0.5 / trace.grid.rate
    grid = TimeGrid(signal_spec.sample_rate / hop, begins + hop / 2 / signal_spec.sample_rate)
    # Steps whose whole hop is missing.
    for first, stop in np.ceil(grid.to_rows(trace.dropouts) + np.array([0.5, -0.5])).clip(0).astype(int):
        chances[first:stop] = np.eye(chances.shape[-1])[0]
    return [Posteriors(chances[:, scale], grid) for scale in range(len(lengths))]
