"""The model's answers for Label Studio's tasks, as its regions: pre-labels, and snapping.

A region travels as results that share its id: one with its class, and one for each note or choice that is attached.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from statistics import fmean
from tempfile import TemporaryFile
from typing import Any

from plr.engine.model import Model
from plr.engine.untrained import Opened
from plr.formats.label_studio import edges_of, kind_of, labels_of, seconds_of
from plr.inputs.kinds import VideoRecording
from plr.labelstudio.client import LabelStudio
from plr.labelstudio.config import SNAP_MARK
from plr.schemas.inputs import StoredRecording
from plr.schemas.jobs import JobItem, JobResult, StudioTask
from plr.schemas.records import Record
from plr.schemas.tasks import Candidate, Refine, RefinedSegment
from plr.settings import Settings
from plr.store import Store
from plr.tasks import result_of, run

_KIND = "timelinelabels"
# The key in a region's meta under which the model's edges are kept.
_META = "plr"
# Whoever means to snap draws more roughly than whoever places each edge.
_TOLERANCE = 0.15

Result = dict[str, Any]


class StudioTasks:
    """Tasks as stored videos. `tasks/` in the store says which video a task has."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings

    def ready(self, task: StudioTask, model: Model) -> tuple[Opened, float] | None:
        """The task's video and its length in seconds, if its features have been made."""
        video, recordings = self._video(task), self._store.recordings
        if video and recordings.has_features(video.features_id, model):
            return recordings.opened(video.features_id, model), video.seconds or 0
        return None

    def pre_label(self, item: JobItem, task: StudioTask, model: Model) -> JobResult:
        """One item of a job: fetch the video unless the store has it, label it, and push the prediction."""
        if not (video := self._video(task)):
            with TemporaryFile() as file:
                self._client.download(task, file)
                video = self._store.recordings.put(VideoRecording(file), model)
            self._store.blobs.write(_key(task), video.features_id.encode())
        recording = self._store.recordings.opened(video.features_id, model, reuse=False)
        result = result_of(item.id, item.task_for(None), recording, model)
        found = result.records or result.segments or ()
        self._client.push(task, pre_labels(task, found, model.info.model, video.seconds or 0))
        return result.model_copy(update={"notes": item.notes, "video": video.features_id})

    @cached_property
    def _client(self) -> LabelStudio:
        return LabelStudio(self._settings)

    def _video(self, task: StudioTask) -> StoredRecording | None:
        with suppress(FileNotFoundError):
            return self._store.recordings.find(self._store.blobs.read(_key(task)).decode(), VideoRecording)
        return None


def _key(task: StudioTask) -> str:
    return f"tasks/{hashlib.sha256(repr((task.project, task.id, task.media)).encode()).hexdigest()[:32]}"


def _with_model_edges(region: Result, segment: RefinedSegment | Record, edges: dict[str, Any]) -> Result:
    """The frames that the model gave stay in its meta, so an export shows whether a person moved them."""
    ours = {"given": region["value"].get("ranges"), **edges, **segment.model_dump(include={"confidence", "weight"})}
    meta = _object(region.get("meta")) | {_META: ours}
    return region | {"value": region["value"] | edges, "score": segment.confidence, "meta": meta}


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def pre_labels(task: StudioTask, segments: Sequence[RefinedSegment | Record], model: str, seconds: float) -> Result:
    """A prediction. Label Studio loses regions whose label its config lacks, and the ones after them."""
    result: list[Result] = []
    for segment in sorted(segments, key=lambda segment: segment.start):
        if label := task.labels.get(segment.label or ""):
            place = {"id": f"plr{len(result)}", "from_name": task.control, "to_name": task.target, "type": _KIND}
            edges = edges_of(segment.start, segment.end, task.fps, seconds)
            result.append(_with_model_edges(place | {"value": {_KIND: [label]}}, segment, edges))
    score = fmean(region["score"] for region in result) if result else 0.0
    return {"result": result, "score": score, "model_version": model}


def region_to_snap(task: StudioTask, sent: Sequence[Result], saved: Sequence[Sequence[Result]]) -> Result | None:
    """Label Studio sends all regions of one class after any change of label. The key marks the one that is meant.

    Each reply takes the marks off, so one stays only where a reply was lost. Such a mark is no request. It shows as a
    second mark, or in a `saved` draft or annotation that has been edited since.
    """
    marks = [result for result in sent if result.get("from_name") == SNAP_MARK]
    if len(marks) != 1:
        return None
    for results in saved:
        values = [result.get("value") for result in results]
        was_marked = any((r.get("id"), r.get("from_name")) == (marks[0].get("id"), SNAP_MARK) for r in results)
        if was_marked and any(result.get("value") not in values for result in sent):
            return None
    for region in _regions(task, sent):
        # The model's own edges would creep with each press.
        on_model_edges = _object(_object(region.get("meta")).get(_META)).get("ranges") == region["value"]["ranges"]
        if region.get("id") == marks[0].get("id") and not on_model_edges:
            return region
    return None


def without_marks(sent: Sequence[Result], snapped: Result | None = None) -> list[Result]:
    """The reply. It replaces each marked region whole, so whatever else is attached to one goes back with it."""
    marked = [result.get("id") for result in sent if result.get("from_name") == SNAP_MARK]
    kept = [result for result in sent if result.get("id") in marked and result.get("from_name") != SNAP_MARK]
    # The first result of an id gives the region its edges.
    return [snapped, *(r for r in kept if r.get("from_name") != snapped["from_name"])] if snapped else kept


def _regions(task: StudioTask, results: Sequence[Result]) -> list[Result]:
    return [r for r in results if r.get("from_name") == task.control and kind_of(r.get("value")) == _KIND]


def snap(
    task: StudioTask, region: Result, sent: Sequence[Result], model: Model, video: Opened, seconds: float
) -> Result | None:
    """It stops at the other regions that were `sent`. One that reaches past the features is not moved."""
    first, last = seconds_of(region["value"], task.fps)
    if not 0 <= first < last <= video.extent[1] + 1:
        return None
    label = next((name for name in labels_of(region["value"], "timelinelabels") if name in model.info.classes), None)
    # The last frames may lie beyond the last row.
    candidate = Candidate(start=min(first, video.extent[1] - 1e-3), end=last, label=label)
    (segment,) = run(Refine(candidates=[candidate], tolerance=_TOLERANCE), video, model).segments
    others = [seconds_of(other["value"], task.fps) for other in _regions(task, sent)]
    start = max([segment.start, *(end for _, end in others if end <= first)])
    end = min([segment.end, *(start for start, _ in others if start >= last)])
    return _with_model_edges(region, segment, edges_of(start, end, task.fps, seconds)) if start < end else None
