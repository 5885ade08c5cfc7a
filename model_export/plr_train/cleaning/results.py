"""What cleaning gives: each given segment with its new edges, and the likely issues mended if that is asked for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from plr.consensus.merge import Person
from plr.core.annotations import UNREFINED, Annotations, Segment, Video, moved_to, spans_of
from plr.core.issues import Issue
from plr.core.segments import RIGHT_TIOU, tiou
from plr.formats.table import dump_rows
from plr.refining.candidates import allowed_spans
from plr.schemas.tolerance import Tolerance

# The field that marks what applying an issue has done to a row.
CHANGE = "change"
_ISSUE_COLUMNS = "video", "start", "end", "label", "kind", "chance", "suggestion"


class Placed(NamedTuple):
    """Where a segment's edges belong, and how unsure each is. One that is to stay has 0 for both."""

    span: Sequence[float]
    std: Sequence[float]


@dataclass(frozen=True)
class Findings:
    """Segments go by their `id`, as two rows may be alike."""

    placed: Mapping[int, Placed] = field(default_factory=dict)
    issues: Sequence[Issue] = ()
    # For each person, and for a consensus.
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    # What could not be judged, in words.
    cautions: Sequence[str] = ()


@dataclass(frozen=True)
class Cleaned:
    labels: Annotations
    # As one person gave them, or as several agree on them.
    given: Annotations
    # The likeliest first.
    issues: list[Issue]
    applied: list[Issue]
    people: list[Person]
    tolerances: Mapping[str, Tolerance]
    cautions: Sequence[str]


def by_video(issues: Sequence[Issue]) -> dict[str, list[Issue]]:
    grouped = defaultdict(list)
    for issue in issues:
        grouped[issue.video].append(issue)
    return grouped


def dump_issues(issues: Sequence[Issue], delimiter: str) -> bytes:
    rows = (
        [i.video, i.segment.start, i.segment.end, i.segment.label, i.kind, float(f"{i.chance:.3g}"), i.suggestion]
        for i in issues
    )
    return dump_rows([_ISSUE_COLUMNS, *rows], delimiter).encode(errors="backslashreplace")


def to_apply(issues: Sequence[Issue]) -> list[Issue]:
    """The likely ones of one video, the likeliest first, that do not get in each other's way."""
    chosen, touched = list[Issue](), set[int]()
    for issue in issues:
        own = {id(segment) for segment in (issue.segment, issue.other) if segment}
        if issue.likely and not own & touched and not (issue.kind == "spurious" and _deletes_twin(issue, chosen)):
            chosen.append(issue)
            touched |= own
    return chosen


def _deletes_twin(issue: Issue, earlier: Sequence[Issue]) -> bool:
    """Two segments of one action each make the other look spurious, and one of them has to stay."""
    gone = [one.segment for one in earlier if one.kind == "spurious" and one.segment.label == issue.segment.label]
    return bool((tiou(spans_of([issue.segment]), spans_of(gone)) > RIGHT_TIOU).any())


def cleaned_video(
    video: Video, placed: Mapping[int, Placed], unjudged: Mapping[int, str], applied: Sequence[Issue]
) -> Video:
    """Given segments keep their order. An added one comes before the first that starts after it."""
    if video.segments is None:
        return video
    issue_of = {id(issue.segment): issue for issue in applied}
    kept = [s for s in video.segments if id(s) not in issue_of or issue_of[id(s)].kind != "spurious"]
    refined = dict(zip(map(id, kept), _refined(kept, placed, unjudged), strict=True))
    absorbed, segments = {id(issue.other) for issue in applied if issue.other}, list[Segment]()
    for key, segment in refined.items():
        if key not in absorbed:
            segments += _mended(segment, issue_of[key], refined) if key in issue_of else [segment]
    for issue in applied:
        if issue.kind == "missing":
            start, end = _fitted(placed.get(id(issue.segment)), issue.segment, segments)
            place = next((index for index, other in enumerate(segments) if other.start > start), len(segments))
            segments.insert(place, Segment(start, end, issue.segment.label, None, {CHANGE: "added"}))
    return replace(video, segments=segments)


def _refined(segments: Sequence[Segment], placed: Mapping[int, Placed], unjudged: Mapping[int, str]) -> list[Segment]:
    """Edges that touched still touch, and segments that lay apart do not come to overlap."""
    free = [segment for segment in segments if any(placed.get(id(segment), Placed((), ())).std)]
    moving = set(map(id, free))
    wanted, std = (np.reshape([placed[id(segment)][part] for segment in free], (-1, 2)) for part in (0, 1))
    fixed = spans_of([segment for segment in segments if id(segment) not in moving])
    spans = dict(
        zip(map(id, free), allowed_spans(spans_of(free), wanted.round(6), std, None, fixed).tolist(), strict=True)
    )

    def result(segment: Segment) -> Segment:
        extra = {key: value for key, value in segment.extra.items() if key != UNREFINED}
        if id(segment) in unjudged:
            return replace(segment, extra=extra | {UNREFINED: unjudged[id(segment)]})
        return moved_to(replace(segment, extra=extra), *spans.get(id(segment), (segment.start, segment.end)))

    return list(map(result, segments))


def _mended(segment: Segment, issue: Issue, refined: Mapping[int, Segment]) -> list[Segment]:
    if issue.kind == "wrong-class":
        extra = {"original_label": segment.label, **segment.extra, CHANGE: "relabelled"}
        return [replace(segment, label=issue.label, extra=extra)]
    if issue.kind == "merge":
        other = refined[id(issue.other)]
        start, end = min(segment.start, other.start), max(segment.end, other.end)
        return [replace(segment, start=start, end=end, extra={**segment.extra, CHANGE: "merged"})]
    inside = issue.at is not None and segment.start < issue.at < segment.end
    at, marked = (
        round(issue.at if issue.at and inside else (segment.start + segment.end) / 2, 6),
        {**segment.extra, CHANGE: "split"},
    )
    # A tool's id of the region stays with the first part.
    later = {key: value for key, value in marked.items() if key != "id"}
    return [replace(segment, end=at, extra=marked), replace(segment, start=at, extra=later)]


def _fitted(placed: Placed | None, segment: Segment, others: Sequence[Segment]) -> tuple[float, float]:
    """An added segment gives way to neighbours that reach into it from either side."""
    start, end = (round(edge, 6) for edge in (placed.span if placed else (segment.start, segment.end)))
    middle = (start + end) / 2
    ends = [other.end for other in others if other.start < start < other.end < middle]
    starts = [other.start for other in others if middle < other.start < end < other.end]
    return max([start, *ends]), min([end, *starts])
