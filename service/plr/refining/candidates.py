"""Which candidates a model can judge, and what to say when it has moved none."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from plr.core.errors import InputError, quoted
from plr.core.segments import check_interval
from plr.schemas.replies import Interval, RefinedSegment
from plr.schemas.tasks import Candidate, Refine


def unusable(task: Refine, classes: Collection[str], extent: tuple[float, float]) -> dict[int, str]:
    """Why each such candidate cannot be judged, by its index. Unless the task keeps them, the first is an error."""
    faults, misplaced = {}, 0
    for index, candidate in enumerate(task.candidates):
        try:
            check_interval(candidate.start, candidate.end, extent)
        except InputError as error:
            faults[index] = str(error)
            misplaced += candidate.start < candidate.end
        if index not in faults and candidate.label is not None and candidate.label not in classes:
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


def why_unmoved(segments: Sequence[RefinedSegment], task: Refine, evidence_scale: float) -> str | None:
    """None if an edge has moved, or if there was none to move."""
    judged = [segment for segment in segments if not segment.unrefined]
    if not judged or any((s.start, s.end) != (s.original.start, s.original.end) for s in judged):
        return None
    if not task.tolerance or task.max_shift == 0:
        return f"{'max_shift' if task.tolerance else 'tolerance'} is 0"
    if not evidence_scale:
        return (
            "in training, this model's features gave no reliable evidence on edges, so it moves nothing; "
            "label more videos, or check the features and their rate"
        )
    return "the model agrees with every edge, within its uncertainty; if they are rougher, raise the tolerance"
