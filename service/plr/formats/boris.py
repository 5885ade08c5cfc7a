"""BORIS's exports of events: aggregated, with a row for each, or tabular, with a row for each start and stop."""

import logging
import re
from collections import defaultdict

from plr.core.annotations import Annotations, Segment, Video, leave_out_points
from plr.core.errors import InputError, errors_about
from plr.core.names import VIDEO_ENDINGS, names_of_links, path_in_url
from plr.core.tables import find_export
from plr.core.values import number, seconds, text
from plr.formats.options import FormatOptions

log = logging.getLogger(__name__)

_MEDIA = ("media file name", "media file path", "media file")
_STATUS = ("status", "behavior type")
_TIMES = ("time", "start (s)", "stop (s)", "time offset (s)")
_FILE = re.compile(rf"\.(?:{VIDEO_ENDINGS}|wav|mp3)\b", re.IGNORECASE)
_Event = dict[str, str]


def is_header(names: set[str]) -> bool:
    is_tabular = "time" in names and not names.isdisjoint(_STATUS)
    return "behavior" in names and (is_tabular or {"observation id", "start (s)"} <= names)


def _events(content: str) -> list[tuple[int, _Event]]:
    """Each with its line. What an older file says above its header goes into every event."""
    if not (table := find_export(content, is_header)):
        raise InputError("no header row names Behavior and Time or Start (s); export the events from BORIS again")
    shared = {cells[0].casefold(): cells[1] for cells in table.above if len(cells) > 1}
    shared["source"] = ";".join(";".join(cells) for cells in table.above if cells[0].startswith("Player #1"))
    events = [(line, shared | event) for line, event in table.records()]
    marks = table.decimal_marks(event.get(column, "") for _, event in events for column in _TIMES)
    for line, event in events:
        with errors_about(f"line {line}"):
            event |= {column: marks.with_point(event[column]) for column in _TIMES if column in event}
    return events


def loads(content: str, options: FormatOptions) -> Annotations:
    observations: defaultdict[str, list[tuple[int, _Event]]] = defaultdict(list)
    for line, event in _events(content):
        observations[event.get("observation id", "")].append((line, event))
    links = {observation: _media_link(observation, events) for observation, events in observations.items()}
    annotations, names = {}, names_of_links(filter(None, links.values()))
    for observation, events in observations.items():
        link = links[observation]
        name, path = (names[link], path_in_url(link)) if link else (observation, None)
        if not name or name in annotations:
            raise InputError(f"several observations are of the video {name!r}, or none is named; export one for each")
        annotations[name] = Video(_segments(events, (options.field or "behavior").casefold()), path=path)
    return leave_out_points(annotations)


def _media_link(observation: str, events: list[tuple[int, _Event]]) -> str | None:
    files = {next((event[key] for key in _MEDIA if event.get(key)), "") for _, event in events} - {"", "NA"}
    # Times count from the start of the first file, whichever ones the events fall in.
    if len(files) > 1 or len(_FILE.findall(events[0][1].get("source", ""))) > 1:
        log.warning("%r has several media files, so it is read as one video of that name.", observation)
        return None
    return next(iter(files), None)


def _segments(events: list[tuple[int, _Event]], column: str) -> list[Segment]:
    segments, begun = [], dict[tuple[object, ...], tuple[int, float]]()
    for line, event in events:
        with errors_about(f"line {line}"):
            if number(event.get("time offset (s)") or "0", "the time offset"):
                raise InputError("the observation has a time offset; set it to 0 in BORIS and export again")
            if not (label := text(event.get(column), column)):
                raise InputError(f"it has no {column}; fill that in, or delete the row")
            extra = {key: cell for key, cell in event.items() if cell and re.match("subject|modifier|comment", key)}
            if "start (s)" in event:
                start, stop = (seconds(event.get(edge, ""), edge) for edge in ("start (s)", "stop (s)"))
                segments.append(Segment(start, stop, label, None, extra))
                continue
            status = (event.get("status") or event.get("behavior type", "")).upper()
            time = seconds(event.get("time", ""), "time")
            key = label, *(cell for name, cell in extra.items() if not name.startswith("comment"))
            if status == "START" and key not in begun:
                begun[key] = line, time
            elif status == "POINT" or (status == "STOP" and key in begun):
                segments.append(Segment(begun.pop(key)[1] if status == "STOP" else time, time, label, None, extra))
            else:
                raise InputError(f"{status or 'a row'} of {label!r} is unpaired; fix unpaired events in BORIS")
    if begun:
        raise InputError(f"line {next(iter(begun.values()))[0]}: this START has no STOP; fix unpaired events in BORIS")
    return sorted(segments, key=lambda segment: segment.start)
