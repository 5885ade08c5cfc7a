"""A video's frames -> its rows of motion features, and the pictures that the encoder is to look at."""

import math
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice, pairwise
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.core.progress import batches_ahead
from plr.inputs.video import motion
from plr.inputs.video.frames import Pictures, shown_frames
from plr.schemas.models import VideoFeatureSpec

# Motion is read at least this many times a second, however few rows there are: frames further apart show no flow.
_LEAST_MOTION_RATE = 10
_ROWS_AT_ONCE = 32
# The encoder's crop is taken from a picture this many times its size.
_UNCROPPED = 2.5


class _Frame(NamedTuple):
    grey: NDArray[np.uint8]
    colours: FloatArray
    # Set if the encoder is to look at it.
    large: NDArray[np.uint8] | None
    begins_s: float
    # The numbers of the moments at which it is shown.
    moments: range


class _Moment(NamedTuple):
    """One reading of the motion. A row has one or several."""

    field: FloatArray
    scene: FloatArray
    # Set where the encoder is to look.
    picture: NDArray[np.uint8] | None


class Part(NamedTuple):
    """Some consecutive rows before the encoder has run: their other features, and its pictures."""

    rows: FloatArray
    pictures: list[NDArray[np.uint8]]


def motion_parts(spec: VideoFeatureSpec, video: IO[bytes]) -> Generator[Part, None, None]:
    each_row = math.ceil(_LEAST_MOTION_RATE / spec.rate)
    with closing(batches_ahead(_moments(spec, video, each_row), _ROWS_AT_ONCE)) as batches:
        yield from _parts(spec, chain.from_iterable(batches), each_row)


def _moments(spec: VideoFeatureSpec, video: IO[bytes], each_row: int) -> Generator[_Moment, None, None]:
    """A frame has the step that leads to it, which is sharper than a mean with the next. The first has the next."""
    frames, rate = _frames(spec, video, each_row), spec.rate * each_row
    first = list(islice(frames, 2))
    pairs = pairwise(chain(first, frames))
    for frame, before, after in chain([(first[0], first[0], first[-1])], ((b, a, b) for a, b in pairs)):
        seconds = after.begins_s - before.begins_s
        step = motion.step(before.grey, after.grey, seconds)
        for place, number in enumerate(frame.moments):
            # A picture that stays for longer than its step took has frozen.
            field, camera = step if place <= 1.5 * seconds * rate else motion.STILL
            looked_at = None if number % (each_row * spec.rows_a_picture) else frame.large
            yield _Moment(field, np.concatenate([frame.colours, camera]), looked_at)


def _frames(spec: VideoFeatureSpec, video: IO[bytes], each_row: int) -> Iterator[_Frame]:
    first = 0
    small, large = Pictures(motion.SIZE), Pictures(round(_UNCROPPED * (spec.size or 0)))
    for frame, begins_s, count in shown_frames(video, spec.rate * each_row, quickly=True):
        picture, moments = small.of(frame), range(first, first := first + count)
        is_looked_at = spec.size and -moments.start % (each_row * spec.rows_a_picture) < count
        uncropped = large.of(frame) if is_looked_at else None
        yield _Frame(motion.grey(picture), motion.colours(picture), uncropped, begins_s, moments)


def _parts(spec: VideoFeatureSpec, moments: Iterator[_Moment], each_row: int) -> Iterator[Part]:
    """The box of each moment comes from the second before it and the second after."""
    reach = math.ceil(spec.rate * each_row)
    before, length = deque[_Moment](maxlen=reach), _ROWS_AT_ONCE * each_row
    ahead = list(islice(moments, length + reach))
    while own := ahead[:length]:
        fields, part = np.stack([m.field for m in (*before, *ahead)]), slice(len(before), len(before) + len(own))
        boxes = motion.Boxes.around(fields, part, reach)
        values = np.hstack([motion.describe(fields[part], boxes), np.stack([moment.scene for moment in own])])
        firsts = np.arange(0, len(own), each_row)
        rows = np.add.reduceat(values, firsts) / np.diff(firsts, append=len(own))[:, None]
        looks = zip((moment.picture for moment in own), boxes.centres, boxes.spreads, strict=True)
        size = spec.size or 0
        yield Part(rows, [motion.cropped(p, centre, spread, size) for p, centre, spread in looks if p is not None])
        before.extend(own)
        ahead = ahead[length:] + list(islice(moments, length))
