"""A video file -> the frames that a player shows at even times.

Frames are chosen by timestamp, so a variable frame rate needs no care.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from plr.core.errors import InputError

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoFrame, VideoStream

MAX_HOURS = 24
# Playlists and the like are no containers of their own: they would make FFmpeg open whatever they name.
_ONLY = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg", "protocol_whitelist": "none"}
_MOST_PIXELS = 8192 * 8192
# From this many pixels on, a picture is shrunk so far that the decoder need not smooth the edges of its blocks.
_LARGE_PIXELS = 1280 * 720


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    # Imported only when there is a video, as it takes a tenth of a second.
    import av

    file.seek(0)
    # A file's content alone decides its format.
    unnamed = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    try:
        with av.open(unnamed, "r", container_options=_ONLY) as container:
            streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            if not streams or streams[0].cctx is None:
                raise InputError("it has no video track that FFmpeg can decode; give a video")
            streams[0].cctx.options = {"max_pixels": str(_MOST_PIXELS)}
            yield container, streams[0]
    except av.FFmpegError as error:
        raise InputError(f"it is damaged, or not a video ({error.strerror}); check that it plays") from None


def _within_limit(seconds: float) -> float:
    if seconds > 3600 * MAX_HOURS:
        raise InputError(f"it lasts {seconds / 3600:.0f} hours and the limit is {MAX_HOURS}; split it")
    return seconds


def _zero(container: "InputContainer") -> float:
    """Browsers, and so Label Studio, show MP4's and Matroska's own times. Other containers count from their start."""
    return 0.0 if container.format.name.startswith(("mov", "matroska")) else (container.start_time or 0) / 1e6


def _stated_end(container: "InputContainer") -> float:
    lead = max(container.start_time or 0, 0) if container.format.name.startswith("mov") else 0
    return _within_limit((container.duration + lead) / 1e6 if container.duration else 0)


def duration(file: IO[bytes]) -> float:
    """As the file states it, or 0 if it does not."""
    with _opened(file) as (container, _):
        return _stated_end(container)


def _decoded(container: "InputContainer", stream: "VideoStream") -> Iterator["VideoFrame"]:
    """Goes past a few damaged packets, as a player does."""
    from av import InvalidDataError

    stream.cctx.thread_type = "AUTO"
    zero, reached, packets, damaged = _zero(container), 0.0, 0, 0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base) - zero)
        if packet.stream_index == stream.index:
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


def frame_rate(file: IO[bytes]) -> float | None:
    """As the file states it, if it does."""
    with _opened(file) as (_, stream):
        return float(stream.guessed_rate) if stream.guessed_rate else None


def shown_frames(
    file: IO[bytes], rate: float, *, quickly: bool = False
) -> Generator[tuple["VideoFrame", float, int], None, None]:
    """Those shown at (i + 0.5) / rate seconds, each with the time at which it begins and how many of those it serves.

    `quickly` gives up a little of a large picture's quality for a third of the time.
    """
    with _opened(file) as (container, stream):
        if quickly and stream.cctx.width * stream.cctx.height >= _LARGE_PIXELS:
            stream.cctx.options |= {"skip_loop_filter": "all"}
        step = 1 / float(stream.guessed_rate or 25)
        shown, rows, begins, end = None, 0, -math.inf, 0.0
        for frame, time in _timed(_decoded(container, stream), container):
            before, begins = begins, _within_limit(end if time is None else time)
            if begins < before - 1:
                raise InputError(f"its clock jumps back at {before:.1f} s, as in joined files; encode it again")
            # The rows whose centres come before this frame belong to the one before it.
            if shown is not None and (count := math.ceil(begins * rate - 0.5 - 1e-6) - rows) > 0:
                yield shown, before, count
                rows += count
            lasts = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else step
            shown, end = frame, _within_limit(max(end, begins + lasts))
        if shown is None:
            raise InputError("it has no frames; check that it plays")
        if (count := max(math.ceil(end * rate - 0.5 - 1e-6), 1) - rows) > 0:
            yield shown, begins, count


def sample(file: IO[bytes], rate: float, size: int) -> Generator[tuple[NDArray[np.uint8], int], None, None]:
    """The same as pictures, each with the number of consecutive rows that it serves."""
    pictures = Pictures(size)
    yield from ((pictures.of(frame), count) for frame, _, count in shown_frames(file, rate))


class Pictures:
    """Makes upright RGB pictures [size, size, 3] of one video's frames. Each is the whole frame, squeezed."""

    def __init__(self, size: int) -> None:
        from av.video.reformatter import VideoReformatter

        # It keeps its filters from one frame to the next.
        self._size, self._scaler = size, VideoReformatter()

    def of(self, frame: "VideoFrame") -> NDArray[np.uint8]:
        pixels = self._scaler.reformat(frame, self._size, self._size, "rgb24", interpolation="AREA").to_ndarray()
        return np.ascontiguousarray(np.rot90(np.asarray(pixels, np.uint8), round(frame.rotation / 90)))
