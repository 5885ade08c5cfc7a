"""A caller's candidates: which ones a model can judge, how far they may move, and what to say of them."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.errors import InputError, quoted
from plr.core.segments import check_interval
from plr.refining.layout import keep_layout
from plr.schemas.base import Interval
from plr.schemas.tasks import Candidate, Refine, RefinedSegment


def unusable(task: Refine, classes: Collection[str] | None, extent: tuple[float, float]) -> dict[int, str]:
    """Why each such candidate cannot be judged, by its index. Unless the task keeps them, the first is an error.

    Without `classes`, any label will do.
    """
    faults, misplaced = {}, 0
    for index, candidate in enumerate(task.candidates):
        try:
            check_interval(candidate.start, candidate.end, extent)
        except InputError as error:
            faults[index] = str(error)
            misplaced += candidate.start < candidate.end
        if classes and index not in faults and candidate.label is not None and candidate.label not in classes:
            faults[index] = f"unknown label {quoted([candidate.label])}"
            if not task.keep_unusable:
                likely = get_close_matches(candidate.label[:80], classes, n=3, cutoff=0.5)
                faults[index] += f"; leave it out or use one of {quoted(dict.fromkeys([*likely, *classes]), 10)}"
        if faults and not task.keep_unusable:
            named = "" if candidate.id is None else f" (id {quoted([str(candidate.id)])})"
            raise InputError(f"candidate {index + 1}{named}: {faults[index]}")
    # Times in another unit put a few candidates inside the video too, but not where they belong.
    if misplaced > max(len(task.candidates) / 2, 1):
        cause = "most of its video's segments lie outside it; give times in seconds, and check the rate"
        return dict.fromkeys(range(len(task.candidates)), cause) | faults
    return faults


def unchanged(candidate: Candidate, cause: str) -> RefinedSegment:
    given = Interval(start=candidate.start, end=candidate.end)
    return RefinedSegment(**dict(candidate), original=given, unrefined=cause)


def why_unmoved(segments: Sequence[RefinedSegment], task: Refine) -> str | None:
    """None if an edge has moved, or if there was none to move."""
    judged = [segment for segment in segments if not segment.unrefined]
    if not judged or any((s.start, s.end) != (s.original.start, s.original.end) for s in judged):
        return None
    if task.tolerance == 0 or task.max_shift == 0:
        return f"{'max_shift' if task.tolerance else 'tolerance'} is 0"
    return "nothing shows that these labels are rough; if they are, say how rough with a tolerance, such as 0.1"


class Moved(NamedTuple):
    """The refiner's result for N segments, in seconds. The logits are not yet calibrated."""

    given: FloatArray
    spans: FloatArray
    std: FloatArray
    labels: IntArray
    predicted: IntArray
    confidence_logits: FloatArray
    mie: FloatArray

    def take(self, indices: IntArray | slice) -> "Moved":
        return Moved._make(column[indices] for column in self)


def allowed_spans(
    given: FloatArray, wanted: FloatArray, std: FloatArray, max_shift: float | None, fixed: FloatArray
) -> FloatArray:
    """Within `max_shift`, and in their places beside each other and the `fixed` spans, which do not move."""
    wanted = wanted if max_shift is None else wanted.clip(given - max_shift, given + max_shift)
    is_fixed = np.arange(len(given) + len(fixed)) >= len(given)
    given, wanted, std = np.vstack([given, fixed]), np.vstack([wanted, fixed]), np.vstack([std, np.ones_like(fixed)])
    return keep_layout(given, wanted, std, is_fixed)[~is_fixed]


def awl_weight(mie: FloatArray, progress: float) -> FloatArray:
    """Adaptive weight learning (AWL): the loss multiplier for labels of entropy `mie` (our reading of PLR eq. 13).

    Doubtful labels weigh less at the start of training (`progress` 0) and more at its end (1).
    """
    return np.exp((2 * progress - 1) * mie)
