"""The frame that a player shows at the centre of each row.

Frames are chosen by timestamp, so a variable frame rate needs no care.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from plr.core.errors import InputError, missing_extra

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoFrame, VideoStream

MAX_HOURS = 24
# Playlists and the like are no containers of their own: they would make FFmpeg open whatever they name.
_ONLY = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg", "protocol_whitelist": "none"}
_MOST_PIXELS = 8192 * 8192


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    try:
        import av
    except ModuleNotFoundError:
        raise missing_extra("PyAV", "decode") from None
    file.seek(0)
    try:
        with av.open(_Unnamed(file), "r", container_options=_ONLY, metadata_errors="replace") as container:
            streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            if not streams or streams[0].codec_context is None:
                raise InputError("it has no video track that FFmpeg can decode; give a video")
            streams[0].codec_context.options = {"max_pixels": str(_MOST_PIXELS)}
            yield container, streams[0]
    except av.FFmpegError as error:
        raise InputError(f"it is damaged, or not a video ({error.strerror}); check that it plays") from None


class _Unnamed:
    """A file's content alone decides its format."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


def _too_long(seconds: float) -> float:
    if seconds > 3600 * MAX_HOURS:
        raise InputError(f"it lasts {seconds / 3600:.0f} hours and the limit is {MAX_HOURS}; split it")
    return seconds


def _zero(container: "InputContainer") -> float:
    """Browsers, and so Label Studio, show MP4's and Matroska's own times. Other containers count from their start."""
    return 0.0 if container.format.name.startswith(("mov", "matroska")) else (container.start_time or 0) / 1e6


def _stated_end(container: "InputContainer") -> float:
    lead = max(container.start_time or 0, 0) if container.format.name.startswith("mov") else 0
    return _too_long((container.duration + lead) / 1e6 if container.duration else 0)


def duration(file: IO[bytes]) -> float:
    """As the file states it, or 0 if it does not."""
    with _opened(file) as (container, _):
        return _stated_end(container)


def _decoded(container: "InputContainer", stream: "VideoStream") -> Iterator["VideoFrame"]:
    """Goes past a few damaged packets, as a player does."""
    from av import InvalidDataError

    stream.thread_type = "AUTO"
    zero, reached, packets, damaged = _zero(container), 0.0, 0, 0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base) - zero)
        if packet.stream.index == stream.index:
            packets += 1
            try:
                yield from stream.decode(packet)
            except InvalidDataError:
                damaged += 1
    if damaged > 2 + packets / 100:
        raise InputError(f"{damaged} of its {packets} frames are damaged; copy it again")
    if 0 < reached < 0.98 * (stated := _stated_end(container)) - 1:
        raise InputError(f"it ends after {reached:.1f} of its {stated:.1f} s, so it is cut short; copy it again")


def _timed(frames: Iterator["VideoFrame"], container: "InputContainer") -> Iterator[tuple["VideoFrame", float | None]]:
    """AVI and WMV keep no times of showing, and those that FFmpeg guesses are out of order around B-frames."""
    zero, first = _zero(container), None
    for frame in frames:
        if container.format.name not in ("avi", "asf"):
            yield frame, None if frame.time is None else frame.time - zero
        elif frame.dts is None or frame.time_base is None:
            yield frame, None
        else:
            first = frame.dts if first is None else first
            yield frame, float((frame.dts - first) * frame.time_base)


def sample(file: IO[bytes], rate: float, size: int) -> Generator[tuple[NDArray[np.uint8], int], None, None]:
    """Upright pictures [size, size, 3], each with the number of consecutive rows that it serves."""
    with _opened(file) as (container, stream):
        step = 1 / float(stream.guessed_rate or 25)
        shown, rows, begins, end = None, 0, -math.inf, 0.0
        for frame, time in _timed(_decoded(container, stream), container):
            before, begins = begins, _too_long(end if time is None else time)
            if begins < before - 1:
                raise InputError(f"its clock jumps back at {before:.1f} s, as in joined files; encode it again")
            # The rows whose centres come before this frame belong to the one before it.
            if shown is not None and (count := math.ceil(begins * rate - 0.5 - 1e-6) - rows) > 0:
                yield _picture(shown, size), count
                rows += count
            lasts = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else step
            shown, end = frame, _too_long(max(end, begins + lasts))
        if shown is None:
            raise InputError("it has no frames; check that it plays")
        if (count := max(math.ceil(end * rate - 0.5 - 1e-6), 1) - rows) > 0:
            yield _picture(shown, size), count


def _picture(frame: "VideoFrame", size: int) -> NDArray[np.uint8]:
    """The whole frame, squeezed into a square: a crop would lose what happens at the sides."""
    pixels = frame.reformat(size, size, "rgb24", interpolation="AREA").to_ndarray()
    return np.rot90(np.asarray(pixels, np.uint8), round(frame.rotation / 90))
