"""How much refining helped, and whether confidence means what it says."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations, Segment, spans_of
from plr.core.arrays import FloatArray, IntArray
from plr.core.errors import InputError, quoted
from plr.core.segments import RIGHT_TIOU, overlapping_pairs, tiou
from plr.schemas.models import Change

# A change in tIoU smaller than this is no change.
_NOTICEABLE = 0.01
_BINS = 10


@dataclass(frozen=True)
class Comparison:
    # Spans [N, 2] of the segments that overlap a true one of their class, before or after.
    truth: FloatArray
    before: FloatArray
    after: FloatArray
    unmatched: int
    # Of every segment that the model judged and gave a score.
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
    true_rows, old_rows, new_rows = (
        [(name, segment) for name in counts[0] if name in file for segment in file[name].segments or ()]
        for file in (truth, before, after)
    )
    true, old, new = (spans_of([segment for _, segment in rows]) for rows in (true_rows, old_rows, new_rows))
    in_step = (tiou(old, new) > 0) | (old == new).all(axis=1)
    for name, own in zip(counts[0], np.split(in_step, np.cumsum([*counts[0].values()], dtype=int)), strict=False):
        if len(own) > 1 and own.mean() < 0.5:
            raise InputError(f"video {name!r} lists its segments in another order before and after; sort both alike")
    meant, right = _find_meant(true, old, new, [(name, segment.label) for name, segment in new_rows + true_rows])
    if not (matched := meant < len(true)).any():
        raise InputError("no segment overlaps a true one of its class; check that the files are for the same labels")
    scores = np.array([np.nan if s.score is None or is_unrefined(s) else s.score for _, s in new_rows])
    unmatched, scored = int((~matched).sum()), ~np.isnan(scores)
    return Comparison(true[meant[matched]], old[matched], new[matched], unmatched, scores[scored], right[scored])


def _find_meant(
    true: FloatArray, old: FloatArray, new: FloatArray, groups: list[tuple[str, str | None]]
) -> tuple[IntArray, NDArray[np.bool_]]:
    """-> the true span that each pair overlaps most, or `len(true)` for none, and whether the new span is right

    `groups` has the video and class of each pair, and then of each true span.
    """
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    best_fit, meant, right = np.zeros(len(new)), np.full(len(new), len(true)), np.zeros(len(new), np.bool_)
    both = np.column_stack([np.minimum(old, new)[:, 0], np.maximum(old, new)[:, 1]])
    # By their ranks, the edges of all groups can be laid end to end without rounding.
    times, ranks = np.unique(np.concatenate([both, true]), return_inverse=True)
    apart = ranks.reshape(-1, 2) + len(times) * np.array([numbers[group] for group in groups], float)[:, None]
    for own, theirs, _ in overlapping_pairs(apart[: len(new)], apart[len(new) :]):
        near = true.take(theirs, axis=0)
        # Before and after have an equal say in which true segment was meant, so neither is favoured.
        fit = tiou(old.take(own, axis=0), near) + (now := tiou(new.take(own, axis=0), near))
        np.maximum.at(best_fit, own, fit)
        winners = (fit == best_fit[own]) & (fit > 0)
        np.minimum.at(meant, own[winners], theirs[winners])
        right[own[now >= RIGHT_TIOU]] = True
    return meant, right


def is_unrefined(segment: Segment) -> bool:
    """Such a row has the person's own edges and score, which `plr refine` could not judge."""
    return bool(segment.extra.get("unrefined"))


def roughen(spans: FloatArray, errors: FloatArray, extent: tuple[float, float]) -> FloatArray:
    """Add `errors` [N, 2], in lengths, within a video. A span that they would all but erase stays as it is."""
    rough = (spans + errors * np.diff(spans)).clip(*extent)
    return np.where(np.diff(rough) > 0.1 * np.diff(spans), rough, spans)


def change_in_tiou(truth: FloatArray, before: FloatArray, after: FloatArray) -> Change:
    """Spans [..., 2] that belong together."""
    old, new = tiou(truth, before), tiou(truth, after)
    return Change(
        tiou_before=float(old.mean()),
        tiou_after=float(new.mean()),
        better=float((new > old + _NOTICEABLE).mean()),
        worse=float((new < old - _NOTICEABLE).mean()),
    )


def is_right(overlaps: FloatArray) -> NDArray[np.bool_]:
    """From `class_overlaps`: whether each span is near enough to a true one of its class."""
    return overlaps.max(axis=1, initial=0) >= RIGHT_TIOU


def reliability(confidence: FloatArray, right: NDArray[np.bool_]) -> tuple[FloatArray, FloatArray, FloatArray]:
    """For each tenth of the confidence range that is in use: mean confidence, share right, share of all."""
    bins = np.clip((confidence * _BINS).astype(np.int64), 0, _BINS - 1)
    claimed, correct, count = (np.bincount(bins, weights, _BINS) for weights in (confidence, right, None))
    used = count > 0
    return claimed[used] / count[used], correct[used] / count[used], count[used] / max(len(bins), 1)


def calibration_error(confidence: FloatArray, right: NDArray[np.bool_]) -> float:
    """Expected calibration error over ten equal bins."""
    claimed, correct, share = reliability(confidence, right)
    return float(share @ np.abs(claimed - correct))


def auroc(confidence: FloatArray, right: NDArray[np.bool_]) -> float | None:
    """The chance that a right segment outranks a wrong one; None unless there are both."""
    wrong = np.sort(confidence[~right])
    if not (len(wrong) and right.any()):
        return None
    below = wrong.searchsorted(confidence[right], "left") + wrong.searchsorted(confidence[right], "right")
    return float(below.mean() / 2 / len(wrong))
