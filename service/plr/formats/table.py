"""CSV and TSV with one segment a row: video, start, end, label."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from plr.core.annotations import Annotations, Segment, TrainedOn, Video
from plr.core.errors import InputError, errors_about, quoted
from plr.core.tables import FORMULA, DecimalMarks, Table, column_key, find_columns, find_table
from plr.core.values import TRAINED_ON_FIELD, is_segment_row, number, seconds, text, trained_on
from plr.formats.options import FormatOptions

# Header names, without case, spaces or punctuation. Where a file has several, the earliest here wins.
_NAMES = {
    "video": "video videoid videoname filename file clip recording",
    "start": "start starttime tstart begin begintime onset starttimestamp",
    "end": "end endtime tend stop stoptime offset stoptimestamp",
    "label": "label class classname action activity behavior behaviour event category type verb",
    "score": "score confidence",
    "subset": "subset split",
    TRAINED_ON_FIELD: column_key(TRAINED_ON_FIELD),
}
_SECONDS_SUFFIXES = ("", "s", "sec", "secs", "seconds")
_PLAIN_COLUMNS = ["video", "start", "end", "label"]
_TOTALS = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def _columns(header: list[str]) -> dict[str, int]:
    keys, columns = [column_key(cell) for cell in header], {}
    for field, names in _NAMES.items():
        suffixes = _SECONDS_SUFFIXES if field in ("start", "end") else ("",)
        if present := [name + suffix for name in names.split() for suffix in suffixes if name + suffix in keys]:
            columns[field] = keys.index(present[0])
    return columns


def _find_table(content: str) -> Table:
    needed = {"video", "start", "end"}
    table = find_table(content, lambda cells: is_segment_row(cells) or needed <= _columns(cells).keys())
    # Rows under a header that we do not know may not be in seconds.
    if table and not (table.above and is_segment_row(table.header)):
        return table
    if re.match(r'"?[^\t\n]*\t([^\t\n]*\t)?("?[\d:.]+"?\t){3}', content):
        raise InputError("this looks like ELAN's tab export, which does not name its video; give the .eaf file")
    raise InputError("no header row names the video, start and end columns; begin with video,start,end,label")


class _Layout(NamedTuple):
    delimiter: str
    decimal_comma: bool
    # The file's own name for each of its columns, in order.
    names: dict[str, str]


def loads(content: str, options: FormatOptions) -> Annotations:
    table = _find_table(content)
    headless = is_segment_row(table.header)
    header, rows, delimiter = _PLAIN_COLUMNS if headless else table.header, list(table.rows(headless)), table.delimiter
    columns, keys = _columns(header), [column_key(name) for name in header]
    if twice := [field for field, index in columns.items() if keys.count(keys[index]) > 1]:
        raise InputError(f"there are two {twice[0]} columns; rename or remove one")
    if options.field is not None:
        columns["label"] = find_columns(header, [options.field])[0]
    unique = [name if name and header.count(name) == 1 else f"{name} {i + 1}".strip() for i, name in enumerate(header)]
    others = {name: i for i, name in enumerate(unique) if i not in columns.values()}
    numeric = [columns[field] for field in ("start", "end", "score") if field in columns]
    decimals = table.decimal_marks(cells[i] for _, cells in rows for i in numeric if i < len(cells))

    segments: dict[str, list[Segment]] = {}
    subsets: dict[str, str | None] = {}
    marks: dict[str, TrainedOn] = {}
    annotator = keys.index("annotator") if options.by_person and "annotator" in keys else None
    people = defaultdict[str, dict[str, list[Segment]]](dict)
    folded = [name.casefold() for name in header]
    for line, cells in rows:
        with errors_about(f"line {line}"):
            if cells[0].casefold() == folded[0] and [cell.casefold() for cell in cells] == folded:
                continue
            if "\n" in "".join(cells) and any("\n" in cells[i] for i in columns.values() if i < len(cells)):
                raise InputError("a cell runs over several lines; check the quotation marks up to here")
            if any(cells[len(header) :]):
                advice = f"put quotes around a cell that contains {delimiter!r}"
                raise InputError(f"it has {len(cells)} cells under {len(header)} columns; {advice}")
            cells += [""] * (len(header) - len(cells))
            row = {field: cells[index] for field, index in columns.items()}
            if not (video := row["video"]):
                raise InputError("the video cell is empty; name the video on every row")
            if line == rows[-1][0] and video not in segments and _TOTALS.fullmatch(video) and not row.get("label"):
                raise InputError(f"{quoted([video])} looks like a row of totals, not a video; delete the row")
            subset = text(row.get("subset"), "subset")
            if subsets.setdefault(video, subset) != subset:
                raise InputError(f"video {quoted([video])} has another subset on an earlier row; give it one")
            if mark := trained_on(row.get(TRAINED_ON_FIELD)):
                marks[video] = "labelled" if marks.get(video) == "labelled" else mark
            listed = segments.setdefault(video, [])
            own = [] if annotator is None else people[video].setdefault(cells[annotator], [])
            if row["start"] or row["end"] or row.get("label"):
                extra = {name: cells[index] for name, index in others.items() if cells[index]}
                listed.append(_segment(row, decimals, extra))
                own.append(listed[-1])
    fields = {index: name for name, index in (others | columns).items()}
    layout = _Layout(delimiter, decimals.comma, {fields.get(i, name): name for i, name in enumerate(header)})
    return {
        name: Video(
            segments[name], subsets[name], trained_on=marks.get(name), origin=layout, by_person=people.get(name)
        )
        for name in subsets
    }


def _segment(row: dict[str, str], decimals: DecimalMarks, extra: dict[str, str]) -> Segment:
    start, end = (seconds(decimals.with_point(row[field]), field) for field in ("start", "end"))
    score = number(decimals.with_point(row["score"]), "score") if row.get("score") else None
    return Segment(start, end, text(row.get("label"), "label"), score, extra)


def dumps(annotations: Annotations, options: FormatOptions, delimiter: str) -> str:
    origin = next((video.origin for video in annotations.values()), None)
    layout = origin if options.as_given and isinstance(origin, _Layout) else _Layout(delimiter, False, {})
    rows: list[dict[str, object]] = []
    for name, video in annotations.items():
        of_video = {"video": name, "subset": video.subset, TRAINED_ON_FIELD: video.trained_on}
        if video.segments is not None and not video.segments:
            rows.append(dict(of_video))
        for segment in video.segments or ():
            own = {"start": segment.start, "end": segment.end, "label": segment.label, "score": segment.score}
            known = {key: value for key, value in (of_video | own).items() if value is not None}
            rows.append(known | {key: value for key, value in segment.extra.items() if key not in known})
    used = (key for row in rows for key, value in row.items() if value is not None)
    header = list(dict.fromkeys([*layout.names, *_PLAIN_COLUMNS, *used]))
    lines: list[list[object]] = [[layout.names.get(key, key) for key in header]]
    lines += ([row.get(key) for key in header] for row in rows)
    return dump_rows(lines, layout.delimiter, layout.decimal_comma)


def dump_rows(rows: Iterable[Iterable[object]], delimiter: str = ",", decimal_comma: bool = False) -> str:
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([_cell(value, decimal_comma) for value in row] for row in rows)
    # The byte-order mark is what makes Excel read UTF-8.
    content = out.getvalue()
    return content if content.isascii() else f"\ufeff{content}"


def _cell(value: object, decimal_comma: bool = False) -> object:
    if isinstance(value, float) and decimal_comma:
        return repr(value).replace(".", ",")
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) else value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
