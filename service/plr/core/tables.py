"""The one reader of delimited text, however a spreadsheet has saved it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from plr.core.errors import InputError, NotFoundError, quoted
from plr.core.names import clean

# A spreadsheet runs such a cell as a formula unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
NO_VALUE = ("", "NaN", "nan", "NAN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
NOT_UTF8 = 'this is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")'
# A header is looked for in this much of a file.
HEAD_CHARACTERS, _HEAD_ROWS = 200_000, 200
_FENCE = re.compile(r"```\w*")
_DECIMAL = re.compile(r"[-+]?[\d:]*[,.]\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")

# A line number, and trimmed cells.
Row = tuple[int, list[str]]


@contextmanager
def as_text(file: IO[bytes], newline: str | None = "") -> Iterator[IO[str]]:
    """From the file's start. It stays open."""
    file.seek(0)
    text = io.TextIOWrapper(file, "utf-8-sig", newline=newline)
    try:
        yield text
    except UnicodeDecodeError:
        raise InputError(NOT_UTF8) from None
    finally:
        text.detach()


def read_text(path: Path, most: int = -1) -> str:
    try:
        with path.open("rb") as file, as_text(file, None) as text:
            return text.read(most)
    except FileNotFoundError:
        raise NotFoundError("there is no such file; check the path") from None


def _rows(source: str | IO[str], delimiter: str) -> Iterator[Row]:
    """Those that hold anything but a Markdown fence."""
    # In a text that is in memory already, a cell may hold all of a video's regions.
    text, longest = (io.StringIO(source, ""), len(source) + 1) if isinstance(source, str) else (source, 10**6)
    csv.field_size_limit(max(csv.field_size_limit(), longest))
    text.seek(0)
    left = longest

    def lines() -> Iterator[str]:
        nonlocal left
        while line := text.readline(left):
            if not (left := left - len(line)):
                raise csv.Error(f"the next row has over {longest:,} characters")
            yield line

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells, left = [cell.strip() for cell in row], longest
            if "'" in (joined := "".join(cells)):
                cells = [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in cells]
            if joined and not _FENCE.fullmatch(joined):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check the quotation marks") from None


class DecimalMarks(NamedTuple):
    """Those that a file shows, which settle whether 1,250 or 1.250 is a decimal or holds a thousands separator."""

    comma: bool
    point: bool

    def with_point(self, cell: str) -> str:
        if not self.comma and "," not in cell:
            return cell
        if _THOUSANDS.fullmatch(cell) and (self.comma == self.point or ("," in cell) != self.comma):
            raise InputError(
                f"{cell!r} may be a decimal or hold a thousands separator; "
                "write all numbers with one decimal mark and no separators"
            )
        return cell.replace(",", ".") if _DECIMAL.fullmatch(cell) else cell


@dataclass(frozen=True)
class Table:
    source: str | IO[str]
    delimiter: str
    # The rows of a title.
    above: list[list[str]]
    header_line: int
    header: list[str]

    def rows(self, with_header: bool = False) -> Iterator[Row]:
        return islice(_rows(self.source, self.delimiter), len(self.above) + (not with_header), None)

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row with its line, by the header's names in lower case."""
        names = _lower_case(self.header)
        return ((line, dict(zip(names, cells, strict=False))) for line, cells in self.rows())

    def decimal_marks(self, cells: Iterable[str]) -> DecimalMarks:
        """As the table's `cells` of numbers show them."""
        comma = point = any_comma = False
        for cell in cells:
            if ("," in cell or not point) and _DECIMAL.fullmatch(cell):
                any_comma = any_comma or "," in cell
                if not _THOUSANDS.fullmatch(cell):
                    comma, point = comma or "," in cell, point or "." in cell
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        comma = comma or (any_comma and self.delimiter == ";" and not point)
        return DecimalMarks(comma, point or not comma)


def find_table(source: str | IO[str], header_score: Callable[[list[str]], int] = lambda c: len(c) > 1) -> Table | None:
    """The header is the first of the rows that score highest, and above 0. By default, any of two cells or more.

    Of the delimiters that give such a row, the one that splits most rows is taken.
    """
    head = source[:HEAD_CHARACTERS] if isinstance(source, str) else source.read(HEAD_CHARACTERS)
    best, table = (1, -1), None
    # The comma loses a tie, as it may be a decimal mark.
    for delimiter in "\t;,":
        rows = [*islice(_rows(head, delimiter), _HEAD_ROWS)]
        scores = [header_score(cells) for _, cells in rows]
        if (rank := (max(scores, default=0), sum(len(cells) > 1 for _, cells in rows))) > best:
            place, best = scores.index(rank[0]), rank
            table = Table(source, delimiter, [cells for _, cells in rows[:place]], *rows[place])
    return table


def _lower_case(header: list[str]) -> list[str]:
    # VIA writes its header as a comment.
    return [re.sub(r"^# *csv_header *= *", "", " ".join(cell.casefold().split())) for cell in header]


def find_export(content: str, is_header: Callable[[set[str]], bool]) -> Table | None:
    """A tool's table, found by the names in its header, in lower case."""
    return find_table(content, lambda cells: is_header(set(_lower_case(cells))))


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", clean(name).casefold())


def find_columns(header: Sequence[str], names: Sequence[str], what: str = "column") -> list[int]:
    """Letter case, spaces and punctuation count only where they tell columns apart."""
    if list(header) == list(names):
        return list(range(len(names)))
    exact, alike = defaultdict(list), defaultdict(list)
    for index, name in enumerate(header):
        exact[clean(name)].append(index)
        alike[column_key(name)].append(index)
    # With only `x` in the header, `X` must not take the same column as `x`.
    taken = {index for name in names for index in exact[clean(name)]}
    found = {n: exact[clean(n)] or [index for index in alike[column_key(n)] if index not in taken] for n in names}
    if lacking := [name for name in names if not found[name]]:
        raise InputError(f"it has no {what} {quoted(lacking)}, only {quoted(header, 12)}; add or rename it")
    if twice := [name for name in found if len(found[name]) > 1]:
        raise InputError(f"there are two {what}s {quoted(twice)}; rename or remove one")
    if len({found[name][0] for name in names}) < len(names):
        raise InputError(f"two of {quoted(names, 12)} name the same {what}; give each its own")
    return [found[name][0] for name in names]
