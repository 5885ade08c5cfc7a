"""Which column of a sensor's table is what, from its first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from plr.core.errors import InputError, quoted
from plr.core.names import clean
from plr.core.tables import rows_of
from plr.core.values import Decimals, is_number

HEAD_BYTES = 200_000
_MOST_ABOVE, _SAMPLE_ROWS = 50, 500
# A column with a word of the first set is a time. One of the second is only if nothing else but a unit is in its name.
_TIME, _SHORT_TIME = {"time", "times", "timestamp", "timestamps", "datetime", "epoch", "elapsed"}, {"t", "ts"}
_INTERVAL = {"start", "end", "stop", "begin", "onset", "offset", "duration", "dur"}
_LABEL = {"label", "labels", "activity", "activityid", "class", "action", "category", "annotation", "behavior"}
_LABEL |= {"behaviour", "gt", "target", "act"}
_IDS = {"id", "index", "idx", "unnamed", "user", "userid", "subject", "participant", "session", "trial", "date"}
_IDS |= {"frame", "row", "sample", "number", "no", "state", "code"}
_SOURCE = {"sensor", "type", "device"}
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


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", clean(name).casefold())


def _is_time(name: str) -> bool:
    words = _words(name)
    return bool(words & _TIME or (words & {*_SHORT_TIME, "seconds", "millis"} and words <= _SHORT_TIME | _UNIT_WORDS))


def _time_column(header: list[str]) -> int | None:
    if sum(map(bool, header)) < 2 or any(map(is_number, header)):
        return None
    times = [index for index, cell in enumerate(header) if len(cell) < 60 and _is_time(cell)]
    return min(times, key=lambda index: not _words(header[index]) & _TIME, default=None)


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
        tables = {mark: list(islice(rows_of(head, mark), _MOST_ABOVE + _SAMPLE_ROWS)) for mark in ",;\t"}
        headers = [
            (sum(map(bool, cells)), mark, place, time)
            for mark, rows in tables.items()
            for place, (_, cells) in enumerate(rows[:_MOST_ABOVE])
            if (time := _time_column(cells)) is not None
        ]
        if not headers:
            return None
        # A title may mention time too, but has fewer cells.
        _, delimiter, place, time = max(headers, key=lambda found: found[0])
        (line, header), *rest = tables[delimiter][place:]
        marks, below = [words & _INTERVAL for words in map(_words, header)], [cells for _, cells in rest]
        if sum(map(bool, marks)) > 1 or marks[time] or {"duration"} in marks:
            return None
        decimals = Decimals.seen_in([cell for cells in below for cell in cells if is_number(cell)], delimiter)
        return cls(delimiter, "," if decimals.comma else ".", line, header, below, time)

    @property
    def unit(self) -> float | None:
        """Of the times, in seconds, if their column's name says."""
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

    def channels(self, field: str | None) -> list[str]:
        """The columns of numbers, less times, labels and ids."""
        return [
            clean(name)
            for index, name in enumerate(self.header)
            if name and self._numeric(index) and not self._describes(index, field)
        ]

    def _describes(self, index: int, field: str | None) -> bool:
        name, words = self.header[index], _words(self.header[index])
        is_id = bool(words) and (words <= _IDS | _SOURCE or "id" in words)
        is_time = index == self.time or (_is_time(name) and words != {"t"})
        return is_id or is_time or bool(words & _LABEL) or "true" in words or _key(name) == _key(field or "")

    def check_one_source(self) -> None:
        """Rows of several sensors under the same columns would be averaged together."""
        for index, name in enumerate(self.header):
            cells = [row[index] for row in self.sample if index < len(row)]
            if _words(name) & (_SOURCE | {"id", "name", "source"}) and not _words(name) & _LABEL:
                changes = sum(one != other for one, other in pairwise(cells))
                if len(set(cells)) <= 16 and changes > 2 * len(set(cells)) + 1:
                    raise InputError(
                        f"its rows take turns between {quoted(sorted(set(cells)))} under {quoted([name])}; "
                        "give each sensor its own columns"
                    )

    def columns(self, names: Sequence[str]) -> list[int]:
        """Letter case, spaces and punctuation do not count."""
        keys = [_key(name) for name in self.header]
        if twice := [name for name in names if keys.count(_key(name)) > 1]:
            raise InputError(f"there are two columns {quoted(twice)}; rename or remove one")
        if lacking := [name for name in names if _key(name) not in keys]:
            raise InputError(f"it has no column {quoted(lacking)}, only {quoted(self.header, 12)}; add or rename it")
        return [keys.index(_key(name)) for name in names]

    def _numeric(self, index: int) -> bool:
        cells = [row[index] for row in self.sample if index < len(row) and row[index]]
        return 2 * sum(map(is_number, cells)) > len(cells)
