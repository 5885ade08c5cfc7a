"""The rows of a delimited file, however a spreadsheet has saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from plr.core.errors import InputError

# A spreadsheet runs such a cell as a formula unless an apostrophe comes first.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FENCE = re.compile(r"```\w*")
_MOST_ABOVE = 200
NOT_UTF8 = 'this is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")'

Row = tuple[int, list[str]]


def rows_of(content: str, delimiter: str) -> Iterator[Row]:
    """Line numbers and trimmed cells of the rows that hold anything but a Markdown fence."""
    # A cell may hold all of a video's regions.
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if "'" in (joined := "".join(cells)):
                cells = [c[1:] if c[:1] == "'" and FORMULA.match(c) else c for c in cells]
            if joined and not _FENCE.fullmatch(joined):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check the quotation marks") from None


class Records(NamedTuple):
    above: list[list[str]]
    # Each with its line, by the header's names in lower case.
    below: Iterator[tuple[int, dict[str, str]]]


def records_under(content: str, is_header: Callable[[set[str]], bool]) -> Records | None:
    """A tool's table, found by the names in its header. VIA writes that as a comment."""
    for delimiter in ",;\t":
        rows, above = rows_of(content, delimiter), list[list[str]]()
        for _, cells in islice(rows, _MOST_ABOVE):
            header = [re.sub(r"^# *csv_header *= *", "", " ".join(cell.casefold().split())) for cell in cells]
            if is_header(set(header)):
                return Records(above, ((line, dict(zip(header, cells, strict=False))) for line, cells in rows))
            above.append(cells)
    return None
