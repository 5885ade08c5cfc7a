"""Which column of a sensor's table is what, from its first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise

from plr.core.errors import InputError, quoted
from plr.core.names import clean
from plr.core.tables import column_key, find_columns, find_table
from plr.core.values import is_number, is_segment_row

_SAMPLE_ROWS = 500
# A column with a word of the first set is a time. One of the second is only if nothing else but a unit is in its name.
_TIME, _SHORT_TIME = {"time", "times", "timestamp", "timestamps", "datetime", "epoch", "elapsed"}, {"t", "ts"}
_INTERVAL = {"start", "end", "stop", "begin", "onset", "offset", "duration", "dur"}
_LABEL = {"label", "labels", "activity", "activityid", "class", "action", "category", "annotation", "behavior"}
_LABEL |= {"behaviour", "gt", "target", "act"}
_IDS = {"id", "index", "idx", "unnamed", "user", "userid", "subject", "participant", "session", "trial", "date"}
_IDS |= {"frame", "row", "sample", "number", "no", "state", "code"}
_SOURCE = {"sensor", "type", "device"}
# These are measurements even where they are whole numbers that seldom change.
_MEASURED = {"temp", "temperature", "heart", "hr", "bpm", "pressure", "humidity", "battery", "lux", "altitude", "steps"}
_UNITS = {
    1.0: {"s", "sec", "secs", "seconds"},
    1e-3: {"ms", "msec", "millis", "milliseconds"},
    1e-6: {"us", "usec", "μs", "micros", "microseconds"},
    1e-9: {"ns", "nsec", "nanos", "nanoseconds"},
    60.0: {"min", "minutes"},
    3600.0: {"h", "hr", "hours"},
}
_UNIT_WORDS = set[str]().union(*_UNITS.values())


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _is_time(name: str) -> bool:
    words = _words(name)
    return bool(words & _TIME or (words & {*_SHORT_TIME, "seconds", "millis"} and words <= _SHORT_TIME | _UNIT_WORDS))


def _time_column(header: list[str]) -> int | None:
    if sum(map(bool, header)) < 2 or any(map(is_number, header)):
        return None
    times = [index for index, cell in enumerate(header) if len(cell) < 60 and _is_time(cell)]
    return min(times, key=lambda index: not _words(header[index]) & _TIME, default=None)


def lists_intervals(head: str) -> bool:
    """Whether a table is one of labels: its header has a start and an end, or it begins with a line such as a,1,2."""

    def is_header(cells: list[str]) -> bool:
        keys = " ".join(map(column_key, cells))
        return bool(re.search(r"\bt?(start|begin|onset)", keys) and re.search(r"\bt?(end|stop|offset)", keys))

    table = find_table(head, lambda cells: is_header(cells) or is_segment_row(cells))
    return bool(table and (is_header(table.header) or not (table.above or all(map(is_number, table.header)))))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    header_line: int
    header: list[str]
    sample: list[list[str]]
    time: int

    @classmethod
    def find(cls, head: str) -> "Layout | None":
        """None unless a header has a time column and another, and is not that of a table of intervals."""
        # A title may mention time too, but has fewer cells.
        table = find_table(head, lambda cells: 0 if _time_column(cells) is None else sum(map(bool, cells)))
        if table is None or (time := _time_column(table.header)) is None:
            return None
        marks = [words & _INTERVAL for words in map(_words, table.header)]
        if sum(map(bool, marks)) > 1 or marks[time] or {"duration"} in marks:
            return None
        sample = [cells for _, cells in islice(table.rows(), _SAMPLE_ROWS)]
        decimal = "," if table.decimal_marks(filter(is_number, chain(*sample))).comma else "."
        return cls(table.delimiter, decimal, table.header_line, table.header, sample, time)

    @property
    def unit(self) -> float | None:
        """Of the times, in seconds, if they are a clock's or their column's name says."""
        if any(":" in cell for cell in self._cells(self.time)):
            return 1.0
        return next((unit for unit, names in _UNITS.items() if names & _words(self.header[self.time])), None)

    def label(self, field: str | None) -> int | None:
        if field is not None:
            return self.columns([field])[0]
        found = [index for index, name in enumerate(self.header) if _words(name) & _LABEL]
        # A name beside its number.
        found = [index for index in found if not self._numeric(index)] or found
        if len(found) > 1:
            raise InputError(f"the labels could be in {quoted(self.header[index] for index in found)}; give --field")
        return found[0] if found else None

    def number_columns(self, field: str | None) -> list[str]:
        """Less those whose names say that they are times, labels or ids."""
        return [clean(name) for index, name in enumerate(self.header) if name and self._is_channel(index, field)]

    def _is_channel(self, index: int, field: str | None) -> bool:
        name, words = self.header[index], _words(self.header[index])
        is_id = bool(words) and (words <= _IDS | _SOURCE or "id" in words)
        is_time = index == self.time or (_is_time(name) and words != {"t"})
        is_label = words & _LABEL or "true" in words or column_key(name) == column_key(field or "")
        return self._numeric(index) and not (is_id or is_time or is_label)

    def check_one_source(self) -> None:
        """Rows of several sensors under the same columns would be averaged together."""
        for index, name in enumerate(self.header):
            if _words(name) & (_SOURCE | {"id", "name", "source"}) and not _words(name) & _LABEL:
                sources = sorted(set(cells := self._cells(index)))
                if len(sources) <= 16 and sum(one != other for one, other in pairwise(cells)) > 2 * len(sources) + 1:
                    cause = f"its rows take turns between {quoted(sources)} under {quoted([name])}"
                    raise InputError(f"{cause}; give each sensor its own columns")

    def columns(self, names: Sequence[str]) -> list[int]:
        return find_columns(self.header, names)

    def may_hold_codes(self, index: int) -> bool:
        """Whether a column could be the numbers of classes, going by its name and its first rows."""
        has_fractions = any(re.search(r"[.,]0*[1-9]", cell) for cell in self._cells(index))
        return not (has_fractions or _words(self.header[index]) & _MEASURED)

    def _numeric(self, index: int) -> bool:
        cells = self._cells(index)
        return 2 * sum(map(is_number, cells)) > sum(map(bool, cells))

    def _cells(self, index: int) -> list[str]:
        return [row[index] for row in self.sample if index < len(row)]
