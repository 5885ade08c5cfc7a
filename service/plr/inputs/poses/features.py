"""Features of poses: distances, speeds, turning and sureness. None depends on where in the picture the animals are.

Lengths are in the file's unit and speeds in that unit a second. R counts rows, F frames, and P an animal's points.
"""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, as_features
from plr.inputs.poses.tracks import Poses, Track, check_length
from plr.schemas.models import PoseFeatureSpec

# A point that is missing for longer is held, as a straight line no longer says where it went.
_LONGEST_BRIDGED_S = 0.5
# A speed is measured across this time, or across two rows if that is longer. A slow one shows where the animal gets to.
_QUICK_S, _SLOW_S = 0.1, 1.0
# All animals share these, which bounds the width.
_MOST_DISTANCES, _MOST_POINT_GROUPS, _MOST_ANIMAL_PAIRS = 192, 64, 16
_POSITIONS_AT_ONCE = 2**17


class _Filled(NamedTuple):
    """An animal with every point in every frame."""

    xy: FloatArray  # [F, P, 2]
    # How far each point has moved since the first frame, less its jumps when it is found again.
    travelled: FloatArray  # [F, P, 2]
    sureness: FloatArray  # [F, P]


class _Body(NamedTuple):
    """An animal at the rows' times."""

    xy: FloatArray  # [R, P, 2]
    velocity: FloatArray  # [R, P, 2]
    slow_velocity: FloatArray  # [R, P, 2]
    sureness: FloatArray  # [R, P]

    @property
    def centre(self) -> FloatArray:
        return self.xy.mean(axis=1)

    @property
    def heading(self) -> FloatArray:
        """Towards its first point, which is the head in most skeletons."""
        return _direction(self.xy[:, 0] - self.centre)


def pose_features(poses: Poses, frame_rate: float, spec: PoseFeatureSpec) -> FloatArray:
    """Row i describes `i / spec.rate` to `(i + 1) / spec.rate` seconds, whatever the file's `frame_rate`."""
    tracks, count = poses.tracks_of(spec.animals), poses.frame_count
    rows = max(round(count * spec.rate / frame_rate), 1)
    point_count = sum(len(track.points) for track in tracks)
    check_length(max(rows, count), point_count)
    animals = _fill_all(tracks, count, max(int(_LONGEST_BRIDGED_S * frame_rate), 1))
    frames_a_row = frame_rate / spec.rate
    quick, slow = (max(round(seconds * spec.rate / 2), 1) * frames_a_row for seconds in (_QUICK_S, _SLOW_S))

    def body(animal: _Filled, frames: FloatArray) -> _Body:
        quickly, slowly = (_velocity(animal.travelled, frames, reach) * frame_rate for reach in (quick, slow))
        return _Body(_at(animal.xy, frames), quickly, slowly, _at(animal.sureness, frames))

    blocks, step = [], max(_POSITIONS_AT_ONCE // point_count, 1)
    for first in range(0, rows, step):
        centres = np.arange(first, min(first + step, rows)) + 0.5
        bodies = [body(animal, centres * frames_a_row - 0.5) for animal in animals]
        columns = [column for one in bodies for column in _own_features(one, len(bodies))]
        for one, other in _pairs(len(bodies), _MOST_ANIMAL_PAIRS):
            columns += _features_between(bodies[one], bodies[other])
        blocks.append(as_features(np.column_stack(columns), first_row=first))
    return np.concatenate(blocks)


def _fill_all(tracks: list[Track], frame_count: int, longest_gap: int) -> list[_Filled]:
    """An animal that is never seen stands still amid the others, so that it has no place of its own."""
    found = [_fill(track, frame_count, longest_gap) for track in tracks]
    centres = [animal.xy.mean(axis=1) for animal in found if animal]
    middle = np.mean(centres, axis=0) if centres else np.zeros((frame_count, 2))
    animals = []
    for track, animal in zip(tracks, found, strict=True):
        still = np.zeros((frame_count, len(track.points), 2))
        animals.append(animal or _Filled(still + middle[:, None], still, still[..., 0]))
    return animals


def _fill(track: Track, frame_count: int, longest_gap: int) -> _Filled | None:
    """Short gaps are bridged. In a long one a point keeps its place on the body, and one never seen is its centre."""
    xy = np.full((frame_count, len(track.points), 2), np.nan)
    sureness = np.zeros(xy.shape[:2])
    xy[track.frames], sureness[track.frames] = track.xy, track.sureness
    ever_seen = ~np.isnan(track.xy[..., 0]).all(axis=0)
    if not ever_seen.any():
        return None
    for point in np.flatnonzero(ever_seen):
        _bridge(xy[:, point], longest_gap)

    steps = np.diff(xy, axis=0, prepend=np.nan)
    measured = ~np.isnan(steps)
    body_steps = np.nansum(steps, axis=1) / np.maximum(measured.sum(axis=1), 1)
    travelled = np.where(measured, steps, body_steps[:, None]).cumsum(axis=0)
    for point in np.flatnonzero(ever_seen):
        known = ~np.isnan(xy[:, point, 0])
        latest = np.maximum.accumulate(np.where(known, np.arange(frame_count), known.argmax()))
        xy[:, point] = xy[latest, point] + (travelled[:, point] - travelled[latest, point])
    xy[:, ~ever_seen] = xy[:, ever_seen].mean(axis=1, keepdims=True)
    return _Filled(xy, travelled, sureness)


def _bridge(xy: FloatArray, longest_gap: int) -> None:
    """Interpolates one point [F, 2], in place."""
    missing: NDArray[np.bool_] = np.isnan(xy[:, 0])
    seen, gaps = np.flatnonzero(~missing), np.flatnonzero(missing)
    gaps = gaps[(gaps > seen[0]) & (gaps < seen[-1])]
    after = np.searchsorted(seen, gaps)
    short = gaps[seen[after] - seen[after - 1] <= longest_gap + 1]
    for axis in range(2):
        xy[short, axis] = np.interp(short, seen, xy[seen, axis])


def _at(values: FloatArray, frames: FloatArray) -> FloatArray:
    """At fractional frames. The first and the last are held beyond the ends."""
    frames = frames.clip(0, len(values) - 1)
    below = frames.astype(np.int64)
    above = np.minimum(below + 1, len(values) - 1)
    share = (frames - below).reshape(-1, *[1] * (values.ndim - 1))
    return values[below] + share * (values[above] - values[below])


def _velocity(travelled: FloatArray, frames: FloatArray, reach: float) -> FloatArray:
    """For one frame, from `reach` frames before to as many after."""
    before, after = ((frames + shift).clip(0, len(travelled) - 1) for shift in (-reach, reach))
    elapsed = np.maximum(after - before, 1e-9)
    return (_at(travelled, after) - _at(travelled, before)) / elapsed[:, None, None]


def _own_features(body: _Body, animal_count: int) -> list[FloatArray]:
    pairs = np.array(_pairs(body.xy.shape[1], _MOST_DISTANCES // animal_count), np.int64).reshape(-1, 2)
    distances = _length(body.xy[:, pairs[:, 0]] - body.xy[:, pairs[:, 1]])
    offsets, velocity = body.xy - body.centre[:, None], body.velocity.mean(axis=1)
    on_body, heading = body.velocity - velocity[:, None], body.heading
    # The rotation, in radians a second, that explains most of the points' movement around the centre.
    inertia = _dot(offsets, offsets).sum(axis=1)
    turning = _cross(offsets, on_body).sum(axis=1) / np.maximum(inertia, 1e-12)
    speeds = [
        _length(velocity),
        _length(body.slow_velocity.mean(axis=1)),
        _dot(heading, velocity),
        np.abs(_cross(heading, velocity)),
        turning,
        np.abs(turning),
        # Seen from the side, this and the body's width and height tell rising from falling, and standing from lying.
        velocity[:, 1],
    ]
    groups = _MOST_POINT_GROUPS // animal_count
    point_speeds = [_pooled(_length(each), groups) for each in (body.velocity, on_body)]
    return [distances, offsets.std(axis=1), *map(_compressed, speeds + point_speeds), _pooled(body.sureness, groups)]


def _features_between(one: _Body, other: _Body) -> list[FloatArray]:
    apart = other.centre - one.centre
    towards = _direction(apart)
    closing = one.velocity.mean(axis=1) - other.velocity.mean(axis=1)
    columns = [_length(apart), _compressed(_dot(closing, towards)), _dot(one.heading, other.heading)]
    for body, partner, direction in ((one, other, towards), (other, one, -towards)):
        from_head = _length(partner.xy - body.xy[:, :1])
        columns += [_dot(body.heading, direction), from_head.min(axis=1), from_head[:, 0], from_head[:, -1]]
    return columns


def _pairs(count: int, most: int) -> list[tuple[int, int]]:
    """All of them, or an even choice from the neighbours in the list, those 2 apart, those 4 apart and so on."""
    if math.comb(count, 2) <= most:
        return [(first, second) for second in range(count) for first in range(second)]
    strides = sorted(range(1, count), key=lambda stride: stride.bit_count())
    ordered = ((first, first + stride) for stride in strides for first in range(count - stride))
    doubling = sum(count - stride for stride in strides if stride.bit_count() == 1)
    pairs = list(islice(ordered, max(doubling, most)))
    return [pairs[index * len(pairs) // most] for index in range(most)]


def _pooled(columns: FloatArray, most: int) -> FloatArray:
    """Neighbours are averaged where there are too many."""
    groups = np.array_split(columns, min(most, columns.shape[1]), axis=1)
    return np.column_stack([group.mean(axis=1) for group in groups])


def _compressed(speeds: FloatArray) -> FloatArray:
    """So that a dash or a tracking error does not drown slow movements."""
    return np.sign(speeds) * np.sqrt(np.abs(speeds))


def _length(vectors: FloatArray) -> FloatArray:
    return np.hypot(vectors[..., 0], vectors[..., 1])


def _direction(vectors: FloatArray) -> FloatArray:
    """What is only a rounding error long has none."""
    length = _length(vectors)[..., None]
    return vectors / np.maximum(length, 1e-6) * (length > 1e-6)


def _dot(first: FloatArray, second: FloatArray) -> FloatArray:
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1]


def _cross(first: FloatArray, second: FloatArray) -> FloatArray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
