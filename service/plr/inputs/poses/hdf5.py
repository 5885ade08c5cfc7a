"""Poses in HDF5: SLEAP's analysis files, and DeepLabCut's tables as pandas stores them."""

import io
import json
import pickle
import pickletools
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from plr.core.errors import InputError
from plr.inputs.arrays import DAMAGED, check_expansion, h5_member
from plr.inputs.poses.tables import Column, from_deeplabcut
from plr.inputs.poses.tracks import Poses, Track, check_length

# As SLEAP writes it, as MATLAB sees that, and as sleap-io can write it.
_AXIS_ORDERS = (("track", "xy", "node", "frame"), ("frame", "node", "xy", "track"), ("frame", "track", "node", "xy"))
# Many short tracks are mostly NaN, which gzip shrinks up to this many times. They are read one at a time.
_TRACKS_EXPANSION = 1100
# All that a list of tuples of text needs.
_OPCODES = {"PROTO", "FRAME", "MARK", "STOP", "LIST", "EMPTY_LIST", "APPEND", "APPENDS", "MEMOIZE", "INT", "LONG"}
_OPCODE_FAMILIES = ("TUPLE", "UNICODE", "STRING", "PUT", "GET", "BININT")

Content = Literal["poses", "other", "damaged"]


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(file, "r") as root:
            yield root
    except InputError:
        raise
    except (*DAMAGED, TypeError, IndexError, AttributeError, OverflowError, pickle.UnpicklingError) as error:
        raise InputError(f"it cannot be read as poses in HDF5 ({error!s:.200}); export it again, or as CSV") from None


def content_of(file: IO[bytes]) -> Content:
    try:
        with _opened(file) as root:
            return "poses" if _is_sleap(root) or _deeplabcut_group(root) is not None else "other"
    except InputError:
        return "damaged"


def read_hdf5(file: IO[bytes]) -> Poses:
    size = file.seek(0, io.SEEK_END)
    with _opened(file) as root:
        if _is_sleap(root):
            return _read_sleap(root, size)
        if (group := _deeplabcut_group(root)) is None:
            raise InputError("it holds no poses; give DeepLabCut's table, or the analysis file that SLEAP exports")
        return _read_deeplabcut(group, size)


def _whole(group: Any, key: str, file_bytes: int) -> NDArray[Any]:
    node = h5_member(group, key)
    check_expansion(file_bytes, node.shape, node.dtype, node.chunks)
    return np.asarray(node)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_sleap(root: Any) -> bool:
    return "tracks" in root and ("node_names" in root or "track_occupancy" in root or _is_4d(root))


def _is_4d(root: Any) -> bool:
    return len(getattr(h5_member(root, "tracks"), "shape", None) or ()) == 4


def _read_sleap(root: Any, file_bytes: int) -> Poses:
    points, names = (
        list(map(_text, _whole(root, key, file_bytes))) if key in root else [] for key in ("node_names", "track_names")
    )
    tracks = h5_member(root, "tracks")
    axes = _axes_of(tracks, len(points), len(names))
    sizes = dict(zip(axes, tracks.shape, strict=True))
    check_length(sizes["frame"], sizes["node"])
    check_expansion(file_bytes, tracks.shape, tracks.dtype, expansion=_TRACKS_EXPANSION)
    scores = h5_member(root, "point_scores") if "point_scores" in root else None
    score_axes = [axis for axis in axes if axis != "xy"]
    if scores is not None and scores.shape != tuple(sizes[axis] for axis in score_axes):
        raise InputError("its point_scores do not have the shape of its tracks; export it again")

    def one_track(node: Any, own_axes: list[str], index: int) -> NDArray[Any]:
        others = [axis for axis in own_axes if axis != "track"]
        check_expansion(file_bytes, tuple(sizes[axis] for axis in others), node.dtype, node.chunks)
        values = node[tuple(index if axis == "track" else slice(None) for axis in own_axes)]
        return values.transpose([others.index(axis) for axis in ("frame", "node", "xy") if axis in others])

    points = points or [f"point {index}" for index in range(sizes["node"])]
    found, frames, kept = [], np.arange(sizes["frame"]), 0
    for index in range(sizes["track"]):
        xy = one_track(tracks, axes, index)
        sureness = np.ones(xy.shape[:2]) if scores is None else one_track(scores, score_axes, index)
        found.append(Track.of(names[index] if names else f"track_{index}", points, frames, xy, sureness))
        kept += len(found[-1].frames)
        check_expansion(file_bytes, (kept, len(points), 2), tracks.dtype)
    return Poses(sizes["frame"], found)


def _axes_of(tracks: Any, point_count: int, track_count: int) -> list[str]:
    """A count is 0 where the file does not give it."""
    stated = tracks.attrs.get("dims")
    orders = _AXIS_ORDERS if stated is None else [json.loads(stated) if isinstance(stated, str | bytes) else stated]
    for order in orders:
        sizes = dict(zip(map(_text, order), tracks.shape, strict=False))
        if len(tracks.shape) == 4 and sizes.keys() == set(_AXIS_ORDERS[0]) and all(tracks.shape):
            expected = 2, point_count or sizes["node"], track_count or sizes["track"]
            if (sizes["xy"], sizes["node"], sizes["track"]) == expected and sizes["track"] <= 100_000:
                return list(sizes)
    raise InputError(
        f"its tracks have the shape {list(tracks.shape)}, which does not fit its {point_count} points; "
        "export it again from SLEAP, as [tracks, 2, points, frames]"
    )


def _deeplabcut_group(root: Any) -> Any:
    """pandas marks the group of a table. DeepLabCut's has columns with a level that is named bodyparts."""
    # An archive of arrays may have thousands of members, and DeepLabCut's file has one.
    for key in islice(root, 4):
        group = h5_member(root, key)
        if "pandas_type" in group.attrs:
            levels = [h5_member(group, name).attrs.get("name") for name in group if name.startswith("axis0_level")]
            if any("bodyparts" in _text(said) for said in (group.attrs.get("info"), *levels)):
                return group
    return None


def _read_deeplabcut(group: Any, file_bytes: int) -> Poses:
    names: list[Any] = []
    if "table" in group:
        table, attributes = _whole(group, "table", file_bytes), h5_member(group, "table").attrs
        fields = [field for field in table.dtype.names or () if field.startswith("values_block_")]
        index, blocks = table["index"] if "index" in (table.dtype.names or ()) else None, [table[f] for f in fields]
        for field in fields:
            names += _unpickled(bytes(attributes[f"{field}_kind"]))
    else:
        index, blocks = _whole(group, "axis1", file_bytes) if "axis1" in group else None, []
        for block in range(int(group.attrs["nblocks"])):
            blocks.append(_whole(group, f"block{block}_values", file_bytes))
            levels = []
            for level in range(int(group.attrs[f"block{block}_items_nlevels"])):
                texts = _whole(group, f"block{block}_items_level{level}", file_bytes)
                levels.append(texts[_whole(group, f"block{block}_items_label{level}", file_bytes)])
            names += zip(*levels, strict=True)
    if index is None or index.dtype.kind not in "iuf":
        raise InputError("its rows are not numbered by frame; give the table that analysing a video makes")
    values = np.column_stack(blocks).astype(np.float64)
    if values.shape != (len(index), len(names)):
        raise ValueError("its columns and their names differ in number")
    return from_deeplabcut(list(map(_column, names)), index.astype(np.float64), values)


def _column(levels: Any) -> Column:
    """They are the scorer, perhaps the animal, the point and the coordinate."""
    if len(levels) not in (3, 4) or not all(isinstance(level, str | bytes | int | np.integer) for level in levels):
        raise ValueError("its columns are not named as DeepLabCut names them")
    return _text(levels[1]) if len(levels) == 4 else "", _text(levels[-2]), _text(levels[-1])


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError("its column names hold Python objects")


def _unpickled(content: bytes) -> list[Any]:
    """Lists and tuples of text. Nothing is imported or called, and no memory is taken on the pickle's word."""
    for opcode, argument, _ in pickletools.genops(content):
        is_plain = opcode.name in _OPCODES or any(family in opcode.name for family in _OPCODE_FAMILIES)
        if not is_plain or (opcode.name.endswith(("PUT", "FRAME")) and int(argument or 0) > len(content)):
            raise pickle.UnpicklingError("its column names hold more than text")
    return list(_PlainUnpickler(io.BytesIO(content), encoding="utf-8").load())
