"""The model's answers as Label Studio's regions: pre-labels, and snapping."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from plr.core.errors import InputError
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.formats.regions import edges_of, kind_of, labels_of, seconds_of
from plr.schemas.jobs import StudioTask
from plr.schemas.replies import RefinedSegment

_KIND = "timelinelabels"
# In a region's meta, which comes back with it. It marks edges that are the model's, or were once.
_MARK = "plr"
# Whoever means to snap draws more roughly than whoever places each edge.
_TOLERANCE = 0.15

Region = dict[str, Any]


def _marked(region: Region, segment: RefinedSegment, edges: dict[str, Any]) -> Region:
    """The frames that the model gave stay in the mark, so an export shows whether a person moved them."""
    meta = region["meta"] if isinstance(region.get("meta"), dict) else {}
    mark = {"given": region["value"].get("ranges"), **edges, **segment.model_dump(include={"confidence", "weight"})}
    return region | {"value": region["value"] | edges, "score": segment.confidence, "meta": meta | {_MARK: mark}}


def _whole(segments: Sequence[RefinedSegment]) -> list[RefinedSegment]:
    """Less those that lie mostly within a likelier one of their class, which a person would only have to delete."""
    kept: list[RefinedSegment] = []
    for one in sorted(segments, key=lambda segment: -segment.confidence):
        shared = (min(one.end, s.end) - max(one.start, s.start) for s in kept if s.label == one.label)
        if max(shared, default=0) <= (one.end - one.start) / 2:
            kept.append(one)
    return kept


def pre_labels(task: StudioTask, segments: Sequence[RefinedSegment], model: str, seconds: float) -> dict[str, Any]:
    """A prediction. Label Studio loses regions whose label its config lacks, and the ones after them."""
    result: list[Region] = []
    for segment in sorted(_whole(segments), key=lambda segment: segment.start):
        if label := task.labels.get(segment.label):
            place = {"id": f"plr{len(result)}", "from_name": task.control, "to_name": task.target, "type": _KIND}
            edges = edges_of(segment.start, segment.end, task.fps, seconds)
            result.append(_marked(place | {"value": {_KIND: [label]}}, segment, edges))
    score = fmean(region["score"] for region in result) if result else 0.0
    return {"result": result, "score": score, "model_version": model}


def to_snap(task: StudioTask, regions: Sequence[Region], saved: Sequence[Region]) -> list[Region]:
    """Label Studio sends all regions of the selected one's class, and does not say which that is.

    Each is snapped once, so that none creeps. One that stands as it was `saved` is a person's finished work, unless
    there is no other that could be meant.
    """
    unmarked = [r for r in _intervals(task, regions) if not (isinstance(r.get("meta"), dict) and _MARK in r["meta"])]
    finished = [(region.get("id"), region["value"]["ranges"]) for region in _intervals(task, saved)]
    if len(regions) == 1:
        return unmarked
    return [region for region in unmarked if (region.get("id"), region["value"]["ranges"]) not in finished]


def _intervals(task: StudioTask, regions: Sequence[Region]) -> list[Region]:
    return [r for r in regions if r.get("from_name") == task.control and kind_of(r.get("value")) == _KIND]


def snap(
    task: StudioTask,
    regions: Sequence[Region],
    moving: Sequence[Region],
    refiner: Refiner,
    video: Encoded,
    seconds: float,
) -> list[Region]:
    """`moving` are among `regions`, and stop at the others. One that reaches past the features stays as it is."""
    moving = [region for region in moving if seconds_of(region["value"], task.fps)[1] <= video.extent[1] + 1]
    fixed = [seconds_of(region["value"], task.fps) for region in _intervals(task, regions) if region not in moving]
    candidates = []
    for region in moving:
        label = next(iter(labels_of(region["value"], "timelinelabels")), None)
        start, end = seconds_of(region["value"], task.fps)
        if not 0 <= start < end:
            raise InputError("a region ends before it starts; draw it again")
        # The last frames may lie beyond the last row.
        candidates.append((min(start, video.extent[1] - 1e-3), end, label if label in refiner.info.classes else None))
    snapped = []
    for region, segment in zip(moving, refiner.refine(video, candidates, tolerance=_TOLERANCE).segments, strict=True):
        start = max([segment.start, *(end for _, end in fixed if end <= segment.original.start + 1e-9)])
        end = min([segment.end, *(start for start, _ in fixed if start >= segment.original.end - 1e-9)])
        span = (start, end) if start < end else (segment.original.start, segment.original.end)
        snapped.append(_marked(region, segment, edges_of(*span, task.fps, seconds)))
    return snapped
