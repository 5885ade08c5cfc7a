"""A sensor's table: a time column, a column for each channel, and perhaps a label on each row.

It is read in parts, into temporary files, so its length does not matter unless its times have to be mended.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Segment, Video
from plr.core.arrays import FloatArray
from plr.core.errors import InputError, quoted
from plr.core.names import clean, is_background
from plr.core.tables import HEAD_CHARACTERS, NO_VALUE, NOT_UTF8, as_text, read_text
from plr.core.values import seconds
from plr.inputs.signals.columns import Layout, lists_intervals
from plr.inputs.signals.samples import Signal, Timed, mend_clock
from plr.schemas.models import SignalFeatureSpec

if TYPE_CHECKING:
    from pandas import DataFrame, Series

log = logging.getLogger(__name__)

SIGNAL_ENDINGS = (".csv", ".tsv", ".txt")
NO_SIGNAL_HEADER = "no header names a time column and a channel; begin with a line such as time_s,x,y,z"
_NO_SAMPLES = "it has a header and no samples; check the recording"
_CELLS_AT_ONCE = 2**20
# The numbers of classes: at most this many, which last for at least this many rows on average.
_MOST_CODES, _SHORTEST_RUN_ROWS = 100, 5
_Runs = dict[str, tuple[FloatArray, int]]
# The times and some columns of each part of a table.
_Parts = Iterable[tuple[FloatArray, list[NDArray[Any]]]]


def signal_tables(path: Path) -> list[Path]:
    """The sensors' tables in a folder, or the file itself if it is one.

    A damaged table among them is listed too, to be refused with the reason. Labels and notes beside them are not.
    """
    files = [file for file in sorted(path.iterdir()) if file.name[0] != "."] if path.is_dir() else [path]
    files = [file for file in files if file.suffix.lower() in SIGNAL_ENDINGS and file.is_file()]
    kinds = {file: _kind_of_table(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files}
    return [file for file in files if kinds[file] != "other"] if "signal" in kinds.values() else []


@lru_cache(2**16)
def _kind_of_table(path: Path, *_version: int) -> str:
    with suppress(InputError):
        layout = Layout.find(head := read_text(path, HEAD_CHARACTERS))
        if layout and (layout.number_columns(None) or not layout.sample):
            return "signal"
        if lists_intervals(head):
            return "other"
    return "other" if path.suffix.lower() == ".txt" else "damaged"


class SignalTable:
    def __init__(self, file: IO[bytes], name: object) -> None:
        """The `name` is for warnings."""
        with as_text(file) as text:
            layout = Layout.find(text.read(HEAD_CHARACTERS))
        if layout is None:
            raise InputError(NO_SIGNAL_HEADER)
        if not layout.sample:
            raise InputError(_NO_SAMPLES)
        layout.check_one_source()
        self.file, self.layout, self.name = file, layout, str(name)

    def signal_for(self, spec: SignalFeatureSpec, field: str | None = None) -> Signal:
        names = spec.names or self.layout.number_columns(field)
        # A model that was trained on arrays knows only how many channels it has.
        return self.signal(names if len(names) == spec.channels else self.channels(field), spec.sample_rate)

    def channels(self, field: str | None, others: Iterable[Path] = ()) -> list[str]:
        """The columns of numbers, less times, ids and labels, even labels under a name that does not say so.

        A column that never changes here may be this recording's one class, which the `others` of its folder show.
        """
        names = self.layout.number_columns(field)
        runs = self._find_runs(names)
        for path in others:
            if not (constant := [name for name, (values, _) in runs.items() if len(values) == 1]):
                break
            # A file that cannot be read is refused in its own turn.
            with suppress(InputError), path.open("rb") as file:
                found = SignalTable(file, path)._find_runs(constant)
                for name in constant:
                    values, rows = runs.pop(name)
                    if name in found:
                        runs[name] = _without_repeats(values, found[name][0]), rows + found[name][1]
        if codes := [name for name in names if name in runs and _are_class_codes(*runs[name])]:
            advice = "name the labels' column with --field, or list every channel with --channels"
            if codes == names:
                raise InputError(f"{quoted(codes)} look like the numbers of classes, which leaves no channel; {advice}")
            log.warning(
                "%s: left out %s, which looks like the numbers of classes; %s.", self.name, quoted(codes), advice
            )
        return [name for name in names if name not in codes]

    def _find_runs(self, names: list[str]) -> _Runs:
        """For the columns that hold only a few whole numbers -> the value of each run of rows, and the filled rows"""
        columns = dict(zip(names, self.layout.columns(names), strict=True))
        runs: _Runs = {name: (np.zeros(0), 0) for name in names if self.layout.may_hold_codes(columns[name])}
        for part, _ in self._read_parts() if runs else ():
            for name in list(runs):
                (values, rows), cells = runs.pop(name), self._numbers(part[columns[name]])
                values = _without_repeats(values, filled := cells[np.isfinite(cells)])
                # One class and empty cells are two values, unless the cells only lie between a slow channel's.
                if len(values) == 1 and 0 < np.diff(np.isfinite(cells)).sum() * _SHORTEST_RUN_ROWS < len(filled):
                    values = np.append(values, values - 1)
                if not (values % 1).any() and len(np.unique(values)) <= _MOST_CODES:
                    runs[name] = values, rows + len(filled)
            if not runs:
                break
        return runs

    def signal(self, names: Sequence[str], expected_rate: float | None) -> Signal:
        """`expected_rate` settles the unit of times that could be in several."""
        if not names:
            raise InputError(f"none of the columns {quoted(self.layout.header, 12)} holds a sensor's numbers; add them")
        columns = self.layout.columns(names)
        parts = ((times, [self._numbers(part[column]) for column in columns]) for part, times in self._read_parts())
        clock, values, rate = self._in_order(parts, np.float32, expected_rate)
        return Signal(values, rate, clock, tuple(names))

    def labels(self, field: str | None, expected_rate: float | None) -> Video:
        """A run of rows with one label is a segment. It ends at a gap of over a second."""
        if (column := self.layout.label(field)) is None:
            return Video(None)
        names: dict[str, int] = {}

        def codes(cells: "Series[Any]") -> NDArray[np.int32]:
            places, found = cells.fillna("").factorize()
            return np.array([names.setdefault(clean(name), len(names)) for name in found], np.int32)[places]

        parts = ((times, [codes(part[column])]) for part, times in self._read_parts(column))
        clock, rows, rate = self._in_order(parts, np.int32, expected_rate)
        if list(names) == [""]:
            return Video(None)
        gaps = np.diff(clock) > max(1.0, 5 / rate)
        firsts = [0, *(np.flatnonzero((np.diff(rows[:, 0]) != 0) | gaps) + 1).tolist(), len(clock)]
        labels, segments = list(names), []
        for first, stop in pairwise(firsts):
            end = clock[stop - 1] + 1 / rate if stop == len(clock) or gaps[stop - 1] else clock[stop]
            if not is_background(label := labels[rows[first, 0]]) and end > clock[first]:
                segments.append(Segment(round(float(clock[first]), 6), round(float(end), 6), label))
        return Video(segments, duration=round(float(clock[-1]) + 1 / rate, 6))

    def _in_order(self, parts: _Parts, dtype: type, expected_rate: float | None) -> Timed:
        with TemporaryFile() as times, TemporaryFile() as values:
            for own_times, columns in parts:
                times.write(own_times.tobytes())
                values.write(np.column_stack(columns).tobytes())
            if not times.tell():
                raise InputError(_NO_SAMPLES)
            times.flush()
            values.flush()
            clock, rows = np.memmap(times, np.float64, "r+"), np.memmap(values, dtype, "r+")
        return mend_clock(clock, rows.reshape(len(clock), -1), self.layout.unit, expected_rate, self.name)

    def _read_parts(self, text_column: int | None = None) -> Iterator[tuple["DataFrame", FloatArray]]:
        """Rows by line number, and their times as the file gives them."""
        import pandas as pd

        layout, count = self.layout, len(self.layout.header)
        # Files that were joined repeat their header.
        blanks: Any = {index: [*NO_VALUE, name] for index, name in enumerate([*layout.header, ""])}
        self.file.seek(0)
        try:
            for part in pd.read_csv(
                self.file,
                sep=layout.delimiter,
                decimal=layout.decimal,
                # One more, for a delimiter at the end of each line.
                names=list(range(count + 1)),
                skiprows=layout.header_line,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=blanks,
                dtype=None if text_column is None else {text_column: str},
                chunksize=_CELLS_AT_ONCE // count + 1,
                low_memory=False,
            ):
                if not isinstance(part.index, pd.RangeIndex) or part[count].notna().any():
                    raise InputError(f"a line has more cells than the header's {count}; check the decimal marks")
                part = part.set_axis(part.index + layout.header_line + 1).dropna(how="all")
                if len(part):
                    yield part, self._times(part[layout.time])
        except UnicodeDecodeError:
            raise InputError(NOT_UTF8) from None
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{cause}; give each line the header's cells") from None

    def _times(self, cells: "Series[Any]") -> FloatArray:
        import pandas as pd

        first = str(cells.iloc[0]).strip()
        if ":" not in first:
            times = self._numbers(cells, np.float64)
        elif first[:4].isdigit():
            stamps = pd.to_datetime(cells.str.strip(), format="ISO8601", utc=True, errors="coerce")
            times = (stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
        else:
            times = np.array([_clock_time(cell) for cell in cells])
            if (np.diff(times) < -12 * 3600).any():
                raise InputError("its clock passes midnight; put the date in its column, as 2026-01-31 23:59:59.98")
        if not (good := np.isfinite(times)).all():
            line, cell = cells.index[~good][0], cells[~good].astype(str).fillna("").iloc[0]
            raise InputError(f"line {line}: the time is {quoted([str(cell)])}; give a number, 0:01:02.5 or an ISO date")
        return times

    def _numbers(self, cells: "Series[Any]", dtype: type = np.float32) -> FloatArray:
        import pandas as pd

        if cells.dtype.kind not in "fiub":
            text = cells.astype(str).str.strip().replace("", None)
            if self.layout.decimal == ",":
                text = text.str.replace(".", "?").str.replace(",", ".")
            numbers = pd.to_numeric(text, errors="coerce")
            if (wrong := numbers.isna() & text.notna()).any():
                name, line = self.layout.header[int(str(cells.name))], int(cells.index[wrong][0])
                raise InputError(
                    f"line {line}: {quoted([name])} is {quoted([str(cells[line])])}; give a plain number, with one "
                    "decimal mark throughout, or leave the cell empty"
                )
            cells = numbers
        with np.errstate(over="ignore"):
            return cells.to_numpy(dtype)


def _without_repeats(*parts: FloatArray) -> FloatArray:
    values = np.concatenate(parts)
    return values[np.diff(values, prepend=np.nan) != 0]


def _are_class_codes(run_values: FloatArray, rows: int) -> bool:
    steps = set(np.diff(run_values).tolist())
    # A coarse measurement goes up and down through its neighbouring values, where classes jump.
    measured = len(steps) == 2 and sum(steps) == 0 and len(np.unique(run_values)) > 4
    return 1 < len(run_values) <= rows / _SHORTEST_RUN_ROWS and not measured


def _clock_time(cell: object) -> float:
    try:
        return seconds(str(cell).replace(",", "."), "time")
    except InputError:
        return np.nan
