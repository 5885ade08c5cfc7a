"""A video file -> features: an encoder's view of the frame that a player shows at the centre of each row.

Frames are chosen by timestamp, so a variable frame rate needs no care. The encoder is ONNX, and needs no torch.
"""

import hashlib
import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, as_features
from plr.core.errors import InputError, PlrError, SetupError, missing_extra
from plr.core.files import write_file
from plr.core.progress import show_progress
from plr.runtime import choose_device, open_session
from plr.schemas.base import parse
from plr.schemas.inputs import DEFAULT_ENCODER, DEFAULT_SIZE, FeatureOptions
from plr.schemas.models import VideoFeatureSpec
from plr.settings import Compute, Settings

if TYPE_CHECKING:
    from av.container import InputContainer
    from av.video import VideoFrame, VideoStream

MAX_HOURS = 24
# Playlists and the like are no containers of their own: they would make FFmpeg open whatever they name.
_ONLY = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg", "protocol_whitelist": "none"}
_MOST_PIXELS = 8192 * 8192
DEFAULT_RATE = 5.0
# What serves with no model: the pixels themselves, so no graph.
THUMBNAILS = VideoFeatureSpec(encoder="thumbnails", size=12, rate=15, graph=hashlib.sha256(b"").hexdigest())
# Turns a pretrained model's name and a picture size into a graph. It needs torch, so the caller brings it.
ExportEncoder = Callable[[str, int], bytes]

_BATCH = {"cpu": 8, "cuda": 64}


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    try:
        import av
    except ModuleNotFoundError:
        raise missing_extra("PyAV", "decode") from None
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


def sample(file: IO[bytes], rate: float, size: int) -> Generator[tuple[NDArray[np.uint8], int], None, None]:
    """Upright pictures [size, size, 3], each with the number of consecutive rows that it serves."""
    with _opened(file) as (container, stream):
        step = 1 / float(stream.guessed_rate or 25)
        shown, rows, begins, end = None, 0, -math.inf, 0.0
        for frame, time in _timed(_decoded(container, stream), container):
            before, begins = begins, _within_limit(end if time is None else time)
            if begins < before - 1:
                raise InputError(f"its clock jumps back at {before:.1f} s, as in joined files; encode it again")
            # The rows whose centres come before this frame belong to the one before it.
            if shown is not None and (count := math.ceil(begins * rate - 0.5 - 1e-6) - rows) > 0:
                yield _picture(shown, size), count
                rows += count
            lasts = float(frame.duration * frame.time_base) if frame.duration and frame.time_base else step
            shown, end = frame, _within_limit(max(end, begins + lasts))
        if shown is None:
            raise InputError("it has no frames; check that it plays")
        if (count := max(math.ceil(end * rate - 0.5 - 1e-6), 1) - rows) > 0:
            yield _picture(shown, size), count


def _picture(frame: "VideoFrame", size: int) -> NDArray[np.uint8]:
    """The whole frame, squeezed into a square: a crop would lose what happens at the sides."""
    pixels = frame.reformat(size, size, "rgb24", interpolation="AREA").to_ndarray()
    return np.rot90(np.asarray(pixels, np.uint8), round(frame.rotation / 90))


class Extractor:
    """Safe to call from several threads."""

    def __init__(self, spec: VideoFeatureSpec, graph: bytes, compute: Compute) -> None:
        self.spec, self.batch, self._session = spec, _BATCH["cpu"], None
        if spec == THUMBNAILS:
            return
        try:
            device = choose_device(compute.device)
            self._session = open_session(graph, replace(compute, device=device, cuda_graphs=False))
            self.encode(np.zeros((2, spec.size, spec.size, 3), np.uint8))
        except PlrError:
            raise
        # ONNX Runtime's errors have no base of their own.
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise SetupError(f"{spec} does not run ({cause}); it must take uint8 [frames, size, size, 3]") from None
        self.batch = _BATCH[device]

    def encode(self, pictures: NDArray[np.uint8]) -> FloatArray:
        """[N, size, size, 3] -> [N, width]"""
        if self._session is None:
            return pictures.reshape(len(pictures), -1).astype(np.float32)
        return self._session.run(None, {self._session.get_inputs()[0].name: pictures})[0]

    def extract(self, file: IO[bytes]) -> FloatArray:
        """Row i describes the frame that is shown at (i + 0.5) / rate."""
        parts, rows, seconds = [], 0, round(duration(file))
        frames = sample(file, self.spec.rate, self.spec.size)
        # The next batch is decoded while this one is encoded.
        with closing(frames), ThreadPoolExecutor(1) as decoder:
            ahead = decoder.submit(list, islice(frames, self.batch))
            while batch := ahead.result():
                ahead = decoder.submit(list, islice(frames, self.batch))
                pictures, counts = zip(*batch, strict=True)
                parts.append(self.encode(np.stack(pictures)).repeat(counts, axis=0))
                rows += sum(counts)
                show_progress("seconds extracted", round(rows / self.spec.rate), seconds)
        return as_features(np.concatenate(parts))


def choose_encoder(
    options: FeatureOptions, rate: float | None, export: ExportEncoder
) -> tuple[VideoFeatureSpec, bytes]:
    """An .onnx file as it is, or a pretrained model as a graph. That is made once, and kept in the user's cache."""
    name, size = options.encoder or DEFAULT_ENCODER, options.size or DEFAULT_SIZE
    if name.endswith(".onnx"):
        graph, name = Path(name).read_bytes(), Path(name).name
    else:
        kept = Settings.load().cache_dir.expanduser() / "frame-encoders" / f"{quote(name, safe='')}-{size}.onnx"
        # A folder's weights may have changed.
        if Path(name).is_dir() or not kept.is_file():
            write_file(kept, export(name, size))
        graph = kept.read_bytes()
    fields = {"encoder": name, "size": size, "rate": rate or DEFAULT_RATE, "graph": hashlib.sha256(graph).hexdigest()}
    return parse(VideoFeatureSpec, fields), graph
