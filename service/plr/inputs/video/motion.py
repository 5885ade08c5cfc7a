"""Features that need no network: how things move between two frames, and the scene's colours.

The camera's own move is taken out first. What is left is summed up inside a box that follows the motion, so that an
action gives the same features anywhere in the picture.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray

Picture = NDArray[np.uint8]

# Pixels a side of the pictures that are compared, and cells a side of what is kept of each comparison.
SIZE, _CELLS = 160, 32
_CENTRES = ((np.arange(_CELLS) + 0.5) / _CELLS).astype(np.float32)
# All motion is scaled to what it would be between frames this far apart.
_STEP_S = 1 / 30
# A pixel has changed if it differs by more than this many grey levels, and this share of its slope. The second
# allows for edges that the camera's move has left a little out of place.
_NOISE, _SLOPE_NOISE = 1.5, 0.15
# Flow is believed where the slope, and the change, are well above these.
_FLAT_SLOPE, _SLIGHT_CHANGE = 5.0, 0.3
# The points whose moves give the camera's. It counts only if this many agree, spread over this share of the picture.
_POINTS = np.stack(np.meshgrid(*[np.linspace(0.08, 0.92, 7, dtype=np.float32) * SIZE] * 2), axis=2).reshape(-1, 1, 2)
_FEWEST_POINTS, _LEAST_SPREAD = 8, 0.15
# Two pictures are a cut apart if they differ by this share of their own contrast, and by this many grey levels.
_CUT_SHARE, _CUT_LEVELS = 0.8, 4.0
# The box reaches this many standard deviations of the motion each way, and has this many parts down and across.
_BOX_SPREADS, _BOX_PARTS, _LEAST_BOX_SPREAD = 1.8, (5, 4), 0.02
_DIRECTIONS = np.stack([f(np.arange(8) * np.pi / 4) for f in (np.cos, np.sin)], axis=1).astype(np.float32)
_COLOUR_CELLS = 4


class Step(NamedTuple):
    """From one frame to the next."""

    # [3, cells, cells]: how much each cell changed, and its flow to the right and down.
    field: FloatArray
    # The camera's move to the right, down and closer, and 1 for a cut.
    camera: FloatArray


STILL = Step(np.zeros((3, _CELLS, _CELLS), np.float32), np.zeros(4, np.float32))


def grey(picture: Picture) -> Picture:
    return np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), np.uint8)


def colours(picture: Picture) -> FloatArray:
    """The mean red, green and blue in each cell of a coarse grid."""
    return _shrunk(picture, _COLOUR_CELLS).ravel() / 255


def step(before: Picture, after: Picture, seconds: float) -> Step:
    """Of two grey pictures, `SIZE` pixels a side, that are this many seconds apart."""
    scale, camera = _STEP_S / max(seconds, 1e-3), np.zeros(4, np.float32)
    if (move := _camera_move(before, after)) is not None:
        inverse = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        # What has come into view is taken from the later picture, and so has not changed.
        warped = cv2.warpAffine(before, move, (SIZE, SIZE), after.copy(), inverse, cv2.BORDER_TRANSPARENT)
        before, middle = np.asarray(warped, np.uint8), np.array([SIZE / 2, SIZE / 2, 1])
        camera[:3] = _root(scale * np.append(move @ middle - SIZE / 2, (1 - move[0, 0]) * SIZE / 2))

    first, second = _blurred(before), _blurred(after)
    difference, both = second - first, first + second
    # A change of exposure moves all pixels alike.
    few = np.sort(difference[::8, ::8], axis=None)
    difference -= few[len(few) // 2]
    contrast = sum(float(abs(part - part.mean()).mean()) for part in (first[::8, ::8], second[::8, ::8])) / 2
    if abs(few).mean() > _CUT_SHARE * contrast + _CUT_LEVELS:
        return Step(STILL.field, np.array([0, 0, 0, 1], np.float32))

    across, down = cv2.Sobel(both, -1, 1, 0, scale=1 / 16), cv2.Sobel(both, -1, 0, 1, scale=1 / 16)
    slope = cv2.magnitude(across, down)
    change = _shrunk(np.maximum(abs(difference) - (_NOISE + _SLOPE_NOISE * slope), 0), _CELLS)
    # The flow across each edge. Dense flow from Farneback's method or DIS did no better, at up to three times the cost.
    along_slope = difference / (slope * slope + _FLAT_SLOPE**2)
    believed = change / (change + _SLIGHT_CHANGE)
    flow = -believed * np.array([_shrunk(along_slope * part, _CELLS) for part in (across, down)])
    return Step(np.concatenate([change[None], flow]) * np.float32(scale), camera)


def _camera_move(before: Picture, after: Picture) -> FloatArray | None:
    """[2, 3]: from a place in the later picture to that in the earlier. None if the background does not show it."""
    found, status, _ = cv2.calcOpticalFlowPyrLK(
        after,
        before,
        _POINTS,
        _POINTS.copy(),
        winSize=(11, 11),
        maxLevel=2,
        criteria=(3, 6, 0.03),
        minEigThreshold=1e-3,
    )
    if np.count_nonzero(tracked := np.asarray(status, np.bool_).ravel()) < _FEWEST_POINTS:
        return None
    move, agree = cv2.estimateAffinePartial2D(
        _POINTS[tracked], found[tracked], method=cv2.LMEDS, maxIters=30, refineIters=2
    )
    if move is None:
        return None
    # Before a plain wall, all points that can be tracked are the person's.
    agreeing = _POINTS[tracked][np.asarray(agree, np.bool_).ravel(), 0]
    wide = len(agreeing) >= _FEWEST_POINTS and agreeing.std(axis=0).min() > _LEAST_SPREAD * SIZE
    return np.asarray(move, np.float64) if wide else None


class Boxes(NamedTuple):
    """Where things move around each of N moments. Arrays are [N, 2], down and then across, as shares of the picture."""

    centres: FloatArray
    spreads: FloatArray

    @classmethod
    def around(cls, fields: FloatArray, own: slice, reach: int) -> "Boxes":
        """For the `own` ones of some consecutive steps' fields, from those up to `reach` steps away."""
        places = np.arange(len(fields), dtype=np.float32)
        nearness = np.maximum(1 - abs(places[own, None] - places) / reach, 0)
        busy = (nearness / nearness.sum(axis=1, keepdims=True)) @ fields[:, 0].reshape(len(fields), -1)
        # Where nothing moves, the box is the whole picture.
        busy = (np.maximum(busy - busy.mean(axis=1, keepdims=True), 0) + 1e-4).reshape(-1, _CELLS, _CELLS)
        shares = np.stack([busy.sum(axis=2), busy.sum(axis=1)], axis=1) / busy.sum(axis=(1, 2))[:, None, None]
        centres = shares @ _CENTRES
        variances = np.maximum(shares @ _CENTRES**2 - centres**2, 0)
        return cls(centres, np.sqrt(variances + _LEAST_BOX_SPREAD**2))


def describe(fields: FloatArray, boxes: Boxes) -> FloatArray:
    """fields [N, 3, cells, cells] -> [N, 81]. Square roots keep a slow start visible beside a fast swing."""
    offsets = (_CENTRES - boxes.centres[..., None]) / boxes.spreads[..., None]
    down, across = (_parts(offsets[:, axis] / _BOX_SPREADS, count) for axis, count in enumerate(_BOX_PARTS))
    by_part = down[:, None] @ fields @ across.transpose(0, 2, 1)[:, None]

    inside = (down.sum(axis=1)[:, :, None] * across.sum(axis=1)[:, None]).reshape(len(fields), -1, 1)
    inside /= inside.sum(axis=1, keepdims=True)
    change, flow = fields[:, :1].reshape(len(fields), 1, -1), fields[:, 1:].reshape(len(fields), 2, -1)
    speed = np.hypot(flow[:, :1], flow[:, 1:])
    by_direction = np.maximum(_DIRECTIONS @ flow - 0.7 * speed, 0)
    in_all = np.concatenate([change, speed, by_direction], axis=1) @ inside

    # Where in the box the change lies just now, and how the flow shifts, stretches and turns about the centre.
    weights = change * inside.transpose(0, 2, 1)
    weights /= weights.sum(axis=2, keepdims=True) + 0.02
    y, x = offsets[:, 0].repeat(_CELLS, axis=1), np.tile(offsets[:, 1], _CELLS)
    places = weights @ np.stack([x, y, x * x, y * y, x * y], axis=2)
    flows = (weights * flow) @ np.stack([np.ones_like(x), x, y], axis=2)
    return np.hstack([part.reshape(len(fields), -1) for part in (_root(in_all), _root(by_part), places, _root(flows))])


def mirrored(rows: FloatArray) -> FloatArray:
    """Rows that begin with `describe`, `colours` and a step's camera, as a mirror would show the video."""
    down, across = _BOX_PARTS
    widths = [2, len(_DIRECTIONS), 3 * down * across, 5, 6, 3 * _COLOUR_CELLS**2, 4]
    totals, directions, parts, places, flows, colours, camera, rest = np.split(rows, np.cumsum(widths), axis=1)
    turned = [
        totals,
        np.roll(directions[:, ::-1], len(_DIRECTIONS) // 2 + 1, axis=1),
        parts.reshape(-1, 3, down, across)[..., ::-1] * np.reshape([1, -1, 1], (3, 1, 1)),
        places * [-1, 1, 1, 1, -1],
        flows * [-1, 1, -1, 1, -1, 1],
        colours.reshape(-1, _COLOUR_CELLS, _COLOUR_CELLS, 3)[:, :, ::-1],
        camera * [-1, 1, 1, 1],
        rest,
    ]
    return np.concatenate([part.reshape(len(rows), part[0].size) for part in turned], axis=1, dtype=np.float32)


def _parts(offsets: FloatArray, count: int) -> FloatArray:
    """Each cell's offset [N, cells], from -1 to 1 inside the box -> its weight in each part's mean [N, count, cells]"""
    middles = ((np.arange(count, dtype=np.float32) + 0.5) * 2 / count - 1)[:, None]
    weights = np.maximum(1 - abs(offsets[:, None] - middles) * count / 2, 0)
    return weights / (weights.sum(axis=2, keepdims=True) + 0.1)


def _blurred(picture: Picture) -> FloatArray:
    return np.asarray(cv2.GaussianBlur(picture.astype(np.float32), (3, 3), 0), np.float32)


def _shrunk(values: NDArray[Any], cells: int) -> FloatArray:
    return np.asarray(cv2.resize(values, (cells, cells), interpolation=cv2.INTER_AREA), np.float32)


def _root(values: FloatArray) -> FloatArray:
    return np.sign(values) * np.sqrt(abs(values))


def cropped(picture: Picture, centre: FloatArray, spread: FloatArray, size: int) -> Picture:
    """The part of a square picture around one of `Boxes`, at least two fifths of it each way, at `size` pixels."""
    half = (2.4 * spread).clip(0.2, 0.5)
    corners = centre.clip(half, 1 - half) + np.stack([-half, half])
    (top, left), (bottom, right) = (corners * len(picture)).round().astype(int)
    return np.asarray(cv2.resize(picture[top:bottom, left:right], (size, size), interpolation=cv2.INTER_AREA), np.uint8)
