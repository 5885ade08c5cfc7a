"""Label Studio's regions of video timelines, audio and time series, and its exports: JSON, JSON-MIN and CSV."""

import copy
import json
import logging
from collections import defaultdict
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from plr.core.annotations import UNREFINED, Annotations, Segment, Video, leave_out_points
from plr.core.errors import InputError, errors_about, quoted
from plr.core.names import name_in_url, names_of_links, path_in_url
from plr.core.tables import find_export
from plr.core.values import frames_of, number, objects_in, parse_json, text
from plr.formats.options import FormatOptions

log = logging.getLogger(__name__)

Kind = Literal["timelinelabels", "labels", "timeserieslabels"]
# By the endings of their formats' names.
KINDS: dict[str, Kind] = {"": "timelinelabels", "-audio": "labels", "-series": "timeserieslabels"}
# What can be attached to a region. Its value repeats the region's edges.
_ATTACHMENTS = {"text", "choices", "taxonomy", "rating", "number", "datetime"}
FPS = "the frameRate of the project's Video tag (24 if it has none), not the file's own"
# For each kind, the names in Label Studio's templates: the data's key, the control and the object.
_NAMES: dict[Kind, tuple[str, str, str]] = {
    "timelinelabels": ("video", "actions", "video"),
    "labels": ("audio", "label", "audio"),
    "timeserieslabels": ("csv", "label", "ts"),
}
_MEDIA_KEYS = ("video", "video_url", "audio", "audio_url", "csv", "csv_url", "timeseries", "url")
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}

_Record = dict[str, Any]


def kind_of(value: object) -> Kind | None:
    """None for a value that is no interval in time, such as a choice, a box or a span of text."""
    if not isinstance(value, dict) or not _ATTACHMENTS.isdisjoint(value):
        return None
    if "ranges" in value:
        return "timelinelabels"
    if "start" not in value or "end" not in value:
        return None
    if "timeserieslabels" in value or "instant" in value:
        return "timeserieslabels"
    return "labels" if "labels" in value else None


def labels_of(value: _Record, kind: Kind) -> list[str]:
    given = value.get(kind) or []
    return [label for each in (given if isinstance(given, list) else [given]) if (label := text(each, "label"))]


def seconds_of(value: _Record, fps: float | None) -> tuple[float, float]:
    """A timeline counts frames from 1 and includes its last. The other kinds have no `fps`."""
    if fps is None:
        if any(isinstance(value[edge], str) and ":" in value[edge] for edge in ("start", "end")):
            raise InputError(f"start is {value['start']!r:.40}, a time of day; label on a time column of seconds")
        return number(value["start"], "start"), number(value["end"], "end")
    if not isinstance(ranges := value["ranges"], list) or len(ranges) != 1 or not isinstance(ranges[0], dict):
        raise InputError("a region has no single range of frames; export it again")
    return (number(ranges[0].get("start"), "start") - 1) / fps, number(ranges[0].get("end"), "end") / fps


def edges_of(start: float, end: float, fps: float | None, duration: float | None = None) -> _Record:
    """The part of a value that `seconds_of` reads."""
    if fps is None:
        return {"start": start, "end": end}
    first, last = frames_of(start, end, fps, duration)
    return {"ranges": [{"start": first, "end": last}]}


class _Task(NamedTuple):
    """A video's records: one task, or in JSON-MIN one for each annotation. Each segment's origin is its value."""

    records: list[_Record]
    minimal: bool


def _data(record: _Record) -> _Record:
    return record["data"] if isinstance(record.get("data"), dict) else record


def _media_link(record: _Record) -> str:
    fields = _data(record).items()
    texts = {key: value for key, value in fields if isinstance(value, str) and value and key not in _BOOKKEEPING}
    if usual := [key for key in _MEDIA_KEYS if key in texts]:
        return texts[usual[0]]
    if len(links := [value for value in texts.values() if "/" in value] or list(texts.values())) != 1:
        raise InputError('a task does not say which of its data is the video; name that field "video"')
    return links[0]


def _annotations_of(record: _Record, minimal: bool, source: str) -> list[_Record]:
    """A task's annotations, as full JSON has them. JSON-MIN shows a cancelled one as having no regions."""
    if not minimal:
        return [one for one in objects_in(record.get(source)) if not one.get("was_cancelled") and "result" in one]
    result = [{"from_name": key, "value": value} for key, values in record.items() for value in objects_in(values)]
    # Label Studio itself never writes an empty list of regions, so in its records one is part of the task's data.
    is_empty = [] in record.values() and "annotation_id" not in record
    has_regions = any(kind_of(region["value"]) for region in result)
    about = {"updated_at": record.get("updated_at"), "completed_by": record.get("annotator")}
    return [{"result": result, **about}] if has_regions or is_empty else []


def loads(content: str, options: FormatOptions) -> Annotations:
    document = parse_json(content) if content.lstrip()[:1] in "[{" else _from_csv(content)
    records = [document] if isinstance(document, dict) else objects_in(document)
    if not records:
        raise InputError("this is neither ActivityNet JSON nor a list of Label Studio's tasks; export it again")
    minimal = not all(isinstance(record.get("data"), dict) for record in records)
    source = "annotations"
    has_predictions = any(objects_in(record.get("predictions")) for record in records)
    if has_predictions and not minimal and not any(record.get(source) for record in records):
        log.info("The file has no annotations, so its predictions are read.")
        source = "predictions"
    by_video: defaultdict[str, list[_Record]] = defaultdict(list)
    worked_on = {_media_link(record) for record in records if _annotations_of(record, minimal, source)}
    names = names_of_links(map(_media_link, records), worked_on)
    for record in records:
        by_video[names[_media_link(record)]].append(record)
    _check_options(records, minimal, source, options)

    annotations, several, unread = {}, [], []
    for name, own in by_video.items():
        versions = [(record, one) for record in own for one in _annotations_of(record, minimal, source)]
        labelled = {record.get("id") if minimal else id(record) for record, _ in versions}
        # The labels of one link could otherwise be given to the other's video.
        if len(labelled) > 1 or (labelled and len({_media_link(record) for record in own}) > 1):
            raise InputError(f"several tasks have a file named {name!r}; rename one, or delete its task")
        with errors_about(f"video {name!r}"):
            by_person = _read_versions(versions, options)
        if len(versions) > max(len(by_person), 1):
            several.append(name)
        segments = next(iter(by_person.values()), None)
        if segments is None and (versions or any(record.get("annotation_id") for record in own)):
            unread.append(name)
        annotations[name] = Video(
            segments,
            origin=_Task(own, minimal),
            path=path_in_url(_media_link(own[0])),
            by_person=by_person if options.by_person else None,
        )
    if unread:
        log.warning("Taken as unlabelled, as their annotations hold no interval that plr reads: %s.", quoted(unread))
    if several:
        log.warning("Of several annotations, the ground truth or else the latest is read: %s.", quoted(several))
    kinds = {kind_of(segment.origin) for video in annotations.values() for segment in video.segments or ()}
    if "timeserieslabels" in kinds:
        log.warning("The time series' time column is taken to be seconds from its start.")
    annotations = leave_out_points(annotations)
    # An export without regions does not show whether it counts frames.
    options.used |= {"fps_field"} if any(video.segments for video in annotations.values()) else {"fps_field", "fps"}
    return annotations


def _read_versions(versions: list[tuple[_Record, _Record]], options: FormatOptions) -> dict[str, list[Segment]]:
    """The ground truth, or else the latest annotation: of each person if they are asked for, or else of all."""
    ranked = sorted(versions, key=lambda v: (bool(v[1].get("ground_truth")), str(v[1].get("updated_at"))), reverse=True)
    each: dict[str, list[Segment] | None] = {}
    for record, one in (
        ranked if options.by_person and not any(v[1].get("ground_truth") for v in ranked) else ranked[:1]
    ):
        who = one.get("completed_by")
        who = (who.get("email") or who.get("id")) if isinstance(who, dict) else who
        if (person := f"user {who}" if str(who).isdecimal() else str(who or "")) not in each:
            each[person] = _read_regions(one["result"], _data(record), options)
    return {person: segments for person, segments in each.items() if segments is not None}


def _check_options(records: list[_Record], minimal: bool, source: str, options: FormatOptions) -> None:
    versions = (one for record in records for one in _annotations_of(record, minimal, source))
    controls = sorted({str(region.get("from_name")) for one in versions for region in objects_in(one["result"])})
    if options.field is not None and options.field not in controls:
        raise InputError(f"no region is of the control {options.field!r}; give --field one of {quoted(controls)}")
    for key in () if options.fps_field else ("fps", "framerate", "frameRate", "frame_rate"):
        if len({str(_data(record).get(key)) for record in records} - {"None"}) > 1:
            log.warning("The tasks differ in %r. If frameRate is $%s, run plr convert --fps-field %s.", key, key, key)


def is_header(names: set[str]) -> bool:
    return {"annotation_id", "annotator", "lead_time"} <= names


def _from_csv(content: str) -> list[_Record]:
    records: list[_Record] = []
    for line, cells in table.records() if (table := find_export(content, is_header)) else ():
        with errors_about(f"line {line}"):
            if not cells.get("id", "0").isdecimal():
                raise InputError(f"its id is {quoted([cells['id']])}, so it is no task; delete the row")
            records.append({key: parse_json(cell) if cell.startswith("[{") else cell for key, cell in cells.items()})
    return records


def _read_regions(result: object, data: _Record, options: FormatOptions) -> list[Segment] | None:
    """A segment for each label of each region."""
    if options.fps_field:
        options = replace(options, fps=number(data.get(options.fps_field), options.fps_field), used=set())
    segments = []
    for region in objects_in(result):
        if (kind := kind_of(value := region.get("value", {}))) and options.field in (None, region.get("from_name")):
            start, end = seconds_of(value, _frame_rate(kind, options))
            score = None if region.get("score") is None else number(region["score"], "score")
            extra = {"id": region["id"]} if "id" in region else {}
            bare = Segment(start, end, None, score, extra, value)
            segments += [replace(bare, label=label) for label in labels_of(value, kind)] or [bare]
    # Whoever marked only boxes or choices has not said that nothing happens.
    return None if result and not segments else segments


def _frame_rate(kind: Kind | None, options: FormatOptions) -> float | None:
    return options.frame_rate(FPS) if kind == "timelinelabels" else None


def dumps(annotations: Annotations, options: FormatOptions, kind: Kind, minimal: bool) -> str:
    # A model's output must not pass for a person's annotation.
    scored = any(segment.score is not None for video in annotations.values() for segment in video.segments or ())
    records, place = [], "predictions" if scored else "annotations"
    for name, video in annotations.items():
        alike = options.as_given or all(kind_of(segment.origin) == kind for segment in video.segments or ())
        if isinstance(video.origin, _Task) and video.origin.minimal == minimal and alike and options.media == "{}":
            records += _rewrite_edges(video, video.origin, options)
        else:
            records.append(_new_record(name, video, options, kind, None if minimal else place))
    return json.dumps(records, ensure_ascii=False) + "\n"


def _rewrite_edges(video: Video, task: _Task, options: FormatOptions) -> list[_Record]:
    """The task as it came, with new edges. A region stays as it was if one of its labels could not be refined."""
    copies: dict[int, Any] = {}
    records = copy.deepcopy(task.records, copies)
    unrefined = {id(segment.origin) for segment in video.segments or () if UNREFINED in segment.extra}
    for segment in reversed([segment for segment in video.segments or () if id(segment.origin) not in unrefined]):
        value = copies[id(segment.origin)]
        value |= edges_of(segment.start, segment.end, _frame_rate(kind_of(value), options), video.duration)
        for regions in (one["result"] for r in records for one in objects_in(r.get("annotations")) if "result" in one):
            owners = [region.get("id") for region in objects_in(regions) if region.get("value") is value]
            for region in objects_in(regions):
                if region.get("id") and region["id"] in owners and isinstance(other := region.get("value"), dict):
                    other |= {key: value[key] for key in ("ranges", "start", "end") if key in other and key in value}
    return records


def _new_record(name: str, video: Video, options: FormatOptions, kind: Kind, place: str | None) -> _Record:
    """In JSON-MIN without a `place` for the regions."""
    key, control, target = _NAMES[kind]
    if options.media != "{}":
        data = {key: options.media.replace("{}", quote(name))}
    else:
        data = {key: video.link or (name if name_in_url(name) == name else "/" + quote(name, safe=""))}
    if video.segments is None:
        return {"data": data} if place else data
    fps, values = _frame_rate(kind, options) if video.segments else None, []
    for segment in video.segments:
        edges = edges_of(segment.start, segment.end, fps, None if UNREFINED in segment.extra else video.duration)
        values.append(edges | {kind: [segment.label] if segment.label else []})
    if place is None:
        return data | {control: values}
    ids = [str(segment.extra.get("id", "")) for segment in video.segments]
    if not all(ids) or len(set(ids)) < len(ids):
        ids = [f"plr{index}" for index in range(len(ids))]
    result = [
        {"id": id_, "from_name": control, "to_name": target, "type": kind, "value": value}
        | ({} if segment.score is None else {"score": segment.score})
        | ({"meta": meta} if (meta := {k: v for k, v in segment.extra.items() if k in ("review", UNREFINED)}) else {})
        for id_, segment, value in zip(ids, video.segments, values, strict=True)
    ]
    return {"data": data, place: [{"result": result}]}
