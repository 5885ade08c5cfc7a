"""Poses in columns: DeepLabCut's tables, and SLEAP's analysis CSV."""

import array
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import IO

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.errors import InputError, errors_about, quoted
from plr.core.names import clean
from plr.core.tables import NO_VALUE, DecimalMarks, Table, as_text, find_table
from plr.inputs.poses.tracks import Poses, Track, check_length

# DeepLabCut places every point in every frame, even one that is hidden. SLEAP leaves those out itself.
_LEAST_LIKELIHOOD = 0.5
_COORDINATES = ("x", "y", "z", "likelihood")
_CELLS_FOR_DECIMAL_MARK = 20_000
_NO_HEADER = (
    "this is not a pose table; give DeepLabCut's CSV or HDF5, with its rows bodyparts and coords, "
    "or SLEAP's analysis file"
)

# An animal, a point, and one of x, y and likelihood.
Column = tuple[str, str, str]


def _is_header(cells: list[str]) -> bool:
    names = [cell.casefold() for cell in cells]
    if "frame_idx" in names:
        return "track" in names and any(name.endswith(".x") for name in names)
    return names[0] == "coords" and "x" in names


def has_pose_header(head: str) -> bool:
    return bool(re.search("(?i)coords|frame_idx", head) and find_table(head, _is_header))


def read_csv(file: IO[bytes]) -> Poses:
    with as_text(file) as text:
        if (table := find_table(text, _is_header)) is None:
            raise InputError(_NO_HEADER)
        return _read_deeplabcut(table) if table.header[0].casefold() == "coords" else _read_sleap(table)


def _read_deeplabcut(table: Table) -> Poses:
    above, count = {cells[0].casefold(): cells for cells in table.above}, len(table.header)
    if "bodyparts" not in above:
        raise InputError(_NO_HEADER)
    animals, points = (above.get(level, []) + [""] * count for level in ("individuals", "bodyparts"))
    places = [index for index in range(1, count) if table.header[index].casefold() in _COORDINATES]
    if not all(points[index] for index in places):
        raise InputError("its row bodyparts has empty cells; name the point above each x, y and likelihood")
    columns = [(animals[index], points[index], table.header[index].casefold()) for index in places]
    values = _numbers(table, [0, *places])
    return from_deeplabcut(columns, values[:, 0], values[:, 1:])


def from_deeplabcut(columns: Sequence[Column], frame_numbers: FloatArray, values: FloatArray) -> Poses:
    frames = _as_frames(frame_numbers)
    tracks = _tracks(columns, frames, values, _LEAST_LIKELIHOOD)
    return Poses(int(frames.max()) + 1, tracks)


def _read_sleap(table: Table) -> Poses:
    """It has a row for each animal in each frame."""
    header = [cell.casefold() for cell in table.header]
    ends = {index: cell.rpartition(".") for index, cell in enumerate(table.header) if header[index] != "instance.score"}
    kinds = {"x": "x", "y": "y", "z": "z", "score": "likelihood"}
    parts = {index: (point, kinds[end.lower()]) for index, (point, _, end) in ends.items() if end.lower() in kinds}
    values, track_column = _numbers(table, [header.index("frame_idx"), *parts]), header.index("track")
    rows, untracked = defaultdict[str, list[int]](list), Counter[float]()
    for row, (_, cells) in enumerate(table.rows()):
        if (name := clean("".join(cells[track_column : track_column + 1]))) in NO_VALUE:
            name = f"track_{untracked[values[row, 0]]}"
            untracked[values[row, 0]] += 1
        rows[name].append(row)
    tracks = []
    for name, own in rows.items():
        columns = [(name, point, kind) for point, kind in parts.values()]
        tracks += _tracks(columns, _as_frames(values[own, 0]), values[own, 1:], -math.inf)
    return Poses(int(values[:, 0].max()) + 1, tracks)


def _numbers(table: Table, places: list[int]) -> FloatArray:
    """[rows, places]. The first place is that of the frame's number."""
    filled = (cells[index] for _, cells in table.rows() for index in places if index < len(cells) and cells[index])
    marks, values = table.decimal_marks(islice(filled, _CELLS_FOR_DECIMAL_MARK)), array.array("d")
    count, last = len(table.header), max(places)
    for line, cells in table.rows():
        with errors_about(f"line {line}"):
            if len(cells) <= last or any(cells[count:]):
                raise InputError(f"it has {len(cells)} cells, not {count}; export the file again")
            if cells[places[0]].startswith("labeled-data"):
                raise InputError("these are single labelled images; give the table that analysing a video makes")
            values.extend([_number(cells[index], marks) for index in places])
    if not values:
        raise InputError("it has a header and no frames; check the tracking")
    return np.frombuffer(values, np.float64).reshape(-1, len(places))


def _number(cell: str, marks: DecimalMarks) -> float:
    plain = marks.with_point(cell)
    try:
        return float(plain or "nan")
    except ValueError:
        if cell in NO_VALUE:
            return math.nan
        raise InputError(f"{quoted([cell])} is not a number; give a plain one, or leave the cell empty") from None


def _as_frames(numbers: FloatArray) -> IntArray:
    if not len(numbers) or not ((numbers >= 0) & (numbers == np.floor(numbers))).all():
        raise InputError("its rows are not numbered by frame; give each its frame's number, counted from 0")
    check_length(float(numbers.max()) + 1, 1)
    frames = numbers.astype(np.int64)
    if (counts := np.bincount(frames)).max() > 1:
        raise InputError(f"it has frame {counts.argmax()} twice; keep one video in each file")
    return frames


def _tracks(columns: Sequence[Column], frames: IntArray, values: FloatArray, least_score: float) -> list[Track]:
    places: defaultdict[str, dict[str, dict[str, int]]] = defaultdict(dict)
    for index, (animal, point, kind) in enumerate(columns):
        if kind == "z":
            raise InputError("its points have three dimensions, and plr reads two; give the table of one camera")
        if kind in _COORDINATES and places[animal].setdefault(point, {}).setdefault(kind, index) != index:
            raise InputError(f"it has two columns for {kind} of {quoted([point])}; rename or remove one")
    tracks = []
    for animal, points in places.items():
        if lacking := [point for point, kinds in points.items() if not {"x", "y"} <= kinds.keys()]:
            raise InputError(f"the point {quoted(lacking)} lacks its x or its y; export the file again")
        xy = values[:, [[kinds["x"], kinds["y"]] for kinds in points.values()]].astype(np.float64)
        scores = np.ones(xy.shape[:2])
        for index, kinds in enumerate(points.values()):
            if "likelihood" in kinds:
                scores[:, index] = values[:, kinds["likelihood"]]
        xy[scores < least_score] = np.nan
        tracks.append(Track.of(animal, list(points), frames, xy, scores))
    return tracks
