"""ActivityNet JSON: `database` (truth), `results` (predictions), or either without its wrapper."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from plr.core.annotations import Annotations, Segment, Video, only_labelled
from plr.core.errors import InputError, errors_about, quoted
from plr.core.values import TRAINED_ON_FIELD, number, objects_in, parse_json, seconds, text, trained_on
from plr.formats.options import FormatOptions

_EXAMPLE = '{"segment": [1.5, 4.0], "label": "jump"}'
# The ActivityNet toolkit insists on these.
_TOOLKIT_HEAD = {"version": "plr", "external_data": {}}


class _OtherFields(NamedTuple):
    """What the file held besides segments: at its top, and about one video."""

    head: dict[str, Any]
    fields: dict[str, Any] | None


def loads(content: str, _: FormatOptions) -> Annotations:
    document = parse_json(content)
    marks, head = {}, {}
    if isinstance(document, dict) and document.keys() & {"database", "results"}:
        marks = document.get(TRAINED_ON_FIELD, {})
        head = {key: value for key, value in document.items() if key not in ("database", "results", TRAINED_ON_FIELD)}
        document = document.get("database", document.get("results"))
    if not isinstance(marks, dict):
        raise InputError(f'"{TRAINED_ON_FIELD}" is not an object; write it as {{"video1": "labelled"}}, or remove it')
    if not isinstance(document, dict):
        raise InputError('this is not ActivityNet JSON; give an object with "database" or "results"')
    annotations = {}
    for name, entry in document.items():
        with errors_about(f"video {name!r}"):
            fields = {k: v for k, v in entry.items() if k != "annotations"} if isinstance(entry, dict) else None
            video, mark = _video(entry), trained_on(marks.get(name))
            annotations[name] = replace(video, trained_on=mark, origin=_OtherFields(head, fields))
    return annotations


def _video(entry: object) -> Video:
    if isinstance(entry, list):
        return Video(_segments(entry))
    if not isinstance(entry, dict) or not isinstance(entry.get("annotations"), list | None):
        raise InputError(f'give a list of segments such as {_EXAMPLE}, or an object with one under "annotations"')
    listed = entry.get("annotations")
    if listed is None and (others := [key for key, value in entry.items() if objects_in(value)]):
        raise InputError(f'it has {quoted(others)} but no "annotations"; put its segments under that name')
    given = entry.get("duration", entry.get("duration_second"))
    duration = None if given is None else seconds(given, "duration")
    segments = None if listed is None else _segments(listed)
    subset = text(entry.get("subset", entry.get("split")), "subset")
    return Video(segments, subset, duration, _frame_rate(entry, duration))


def _frame_rate(entry: dict[str, Any], duration: float | None) -> float | None:
    """None where there is no usable one. That is an error only for a command that needs it."""
    ratio: Sequence[object] = entry.get("frame", entry.get("duration_frame")), duration
    if entry.get("fps") is not None:
        # ffprobe writes 30000/1001. A plain number is the frames of 1 second.
        ratio = *str(entry["fps"]).split("/", 1), 1
    try:
        frames, per_seconds = number(ratio[0], "frames"), number(ratio[1], "seconds")
    except InputError:
        return None
    return frames / per_seconds if min(frames, per_seconds) > 0 else None


def _segments(entries: list[Any]) -> list[Segment]:
    segments: list[Segment] = []
    try:
        for entry in entries:
            segments.append(_segment(entry))
    except InputError as error:
        raise InputError(f"segment {len(segments) + 1}: {error}") from None
    return segments


def _segment(entry: object) -> Segment:
    if not isinstance(entry, dict) or not isinstance(span := entry.get("segment"), list) or len(span) != 2:
        raise InputError(f'it has no "segment" of two times; write it as {_EXAMPLE}')
    del entry["segment"]
    label, score = text(entry.pop("label", None), "label"), entry.pop("score", None)
    start, end = seconds(span[0], "start"), seconds(span[1], "end")
    return Segment(start, end, label, None if score is None else number(score, "score"), entry)


def dumps(annotations: Annotations, options: FormatOptions, layout: Literal["results", "database"]) -> str:
    """A `database` also holds what is known about each video, and those that are unlabelled."""
    if layout == "database":
        videos: dict[str, Any] = {name: _database_entry(video) for name, video in annotations.items()}
    else:
        videos = {name: list(map(_entry, video.segments or ())) for name, video in only_labelled(annotations).items()}
    origin = next((video.origin for video in annotations.values()), None)
    head = origin.head if options.as_given and isinstance(origin, _OtherFields) else _TOOLKIT_HEAD
    if marks := {name: annotations[name].trained_on for name in videos if annotations[name].trained_on}:
        head = head | {TRAINED_ON_FIELD: marks}
    return json.dumps(head | {layout: videos}, ensure_ascii=False) + "\n"


def _database_entry(video: Video) -> dict[str, Any]:
    known = {"subset": video.subset, "duration": video.duration, "fps": video.fps}
    given = video.origin.fields if isinstance(video.origin, _OtherFields) else None
    entry = {key: value for key, value in known.items() if value is not None} if given is None else given
    return entry if video.segments is None else entry | {"annotations": list(map(_entry, video.segments))}


def _entry(segment: Segment) -> dict[str, Any]:
    own = {"segment": [segment.start, segment.end], "label": segment.label, "score": segment.score}
    known = {key: value for key, value in own.items() if value is not None}
    return known | {key: value for key, value in segment.extra.items() if key not in own}
