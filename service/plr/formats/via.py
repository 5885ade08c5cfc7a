"""VIA 3: a project's JSON, and both of its CSV exports."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from plr.core.annotations import Annotations, Segment, Video, leave_out_points
from plr.core.errors import InputError, errors_about, quoted
from plr.core.names import names_of_links, path_in_url
from plr.core.tables import find_export
from plr.core.values import parse_json, seconds, text
from plr.formats.options import FormatOptions


class _Mark(NamedTuple):
    id: str
    file: str
    times: list[Any]
    # By the attributes' names.
    values: dict[str, Any]


def _name_attributes(values: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any]:
    known = {key: attributes.get(key, {"aname": key}) for key in values}
    return {known[key]["aname"]: known[key].get("options", {}).get(str(value), value) for key, value in values.items()}


def _project_marks(project: dict[str, Any]) -> Iterator[_Mark]:
    files = {key: project["file"][str(view["fid_list"][0])]["fname"] for key, view in project["view"].items()}
    yield from (_Mark("", file, [], {}) for file in files.values())
    for key, item in project["metadata"].items():
        yield _Mark(key, files[str(item["vid"])], item["z"], _name_attributes(item["av"], project["attribute"]))


def is_header(names: set[str]) -> bool:
    return {"metadata_id", "file_list"} <= names


def _table_marks(content: str) -> Iterator[_Mark]:
    note = re.search(r"^# ATTRIBUTE = ({.*})", content, re.MULTILINE)
    attributes, table = parse_json(note[1]) if note else {}, find_export(content, is_header)
    for _, row in table.records() if table else ():
        if "temporal_coordinates" in row:
            times = parse_json(row["temporal_coordinates"])
        else:
            times = [time for edge in ("start", "end") if (time := row[f"temporal_segment_{edge}"])]
        values = _name_attributes(parse_json(row["metadata"]), attributes)
        yield _Mark(row["metadata_id"], parse_json(row["file_list"])[0], times, values)


def loads(content: str, options: FormatOptions) -> Annotations:
    """The class is in the attribute `options.field`, by default the one that most segments have."""
    try:
        marks = list(_project_marks(parse_json(content)) if content.lstrip()[:1] == "{" else _table_marks(content))
        used = Counter(name for mark in marks if len(mark.times) > 1 for name in mark.values)
        names = names_of_links((mark.file for mark in marks), {mark.file for mark in marks if mark.times})
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise InputError(f"this is not as VIA 3 writes it (at {error}); export it again") from None
    if options.field is not None and options.field not in used:
        raise InputError(f"no segment has the attribute {options.field!r}; give --field one of {quoted(used)}")
    attribute = options.field or max(used, key=used.__getitem__, default=None)
    segments: dict[str, list[Segment]] = {name: [] for name in names.values()}
    for mark in marks:
        if mark.times:
            with errors_about(f"item {mark.id!r}"):
                start, end = seconds(mark.times[0], "start"), seconds(mark.times[-1], "end")
                extra = {"id": mark.id} | {key: value for key, value in mark.values.items() if key != attribute}
                label = text(mark.values.get(attribute or ""), "label")
            segments[names[mark.file]].append(Segment(start, end, label, None, extra))
    paths = {name: path_in_url(link) for link, name in names.items()}
    # VIA cannot tell a video that has nothing in it from one that nobody has opened.
    return leave_out_points({name: Video(own or None, path=paths[name]) for name, own in segments.items()})
