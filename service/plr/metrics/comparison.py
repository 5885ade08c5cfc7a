"""Holding a file of refined labels against the file that it was made from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations, spans_of
from plr.core.arrays import FloatArray
from plr.core.errors import InputError, quoted
from plr.core.segments import class_overlaps, tiou
from plr.metrics.refinement import is_right


@dataclass(frozen=True)
class Comparison:
    # Spans [N, 2] of the segments that overlap a true one of their class, before or after.
    truth: FloatArray
    before: FloatArray
    after: FloatArray
    unmatched: int
    # Of every refined segment that has a score.
    confidence: FloatArray
    right: NDArray[np.bool_]


def compare(truth: Annotations, before: Annotations, after: Annotations) -> Comparison:
    """The two files list each video's segments in the same order, as `plr refine` writes them."""
    counts = [{name: len(video.segments) for name, video in file.items() if video.segments} for file in (before, after)]
    if differing := sorted({name for name, _ in counts[0].items() ^ counts[1].items()}):
        raise InputError(
            f"the files before and after have different numbers of segments for {quoted(differing)}; "
            "give --before the file that was refined"
        )
    matched, scores, right = [np.empty((3, 0, 2))], [], []
    for name in counts[0]:
        true = (truth[name].segments if name in truth else None) or ()
        refined = after[name].segments or ()
        true_spans, old, new = spans_of(true), spans_of(before[name].segments or ()), spans_of(refined)
        labels, true_labels = [s.label for s in refined], [s.label for s in true]
        was, now = (class_overlaps(spans, labels, true_spans, true_labels) for spans in (old, new))
        scores += [np.nan if s.score is None else s.score for s in refined]
        right += is_right(now).tolist()
        if len(old) > 1 and (tiou(old, new) > 0).mean() < 0.5:
            raise InputError(f"video {name!r} lists its segments in another order before and after; sort both alike")
        if true:
            # Before and after have an equal say in which true segment was meant, so neither is favoured.
            fit = was + now
            matched.append(np.stack([true_spans[fit.argmax(axis=1)], old, new])[:, fit.max(axis=1) > 0])
    true_spans, old, new = np.concatenate(matched, axis=1)
    if len(old) == 0:
        raise InputError("no segment overlaps a true one of its class; check that the files are for the same labels")
    scored = ~np.isnan(scores)
    return Comparison(true_spans, old, new, len(scores) - len(old), np.array(scores)[scored], np.array(right)[scored])
