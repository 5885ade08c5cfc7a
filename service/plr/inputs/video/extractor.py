"""Runs a frame encoder over videos. The encoder is an ONNX graph, so this needs no torch."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, as_features
from plr.core.errors import PlrError, SetupError
from plr.core.files import write_file
from plr.core.progress import show_progress
from plr.inputs.video.frames import duration, sample
from plr.runtime import choose_device, open_session
from plr.schemas.base import parse
from plr.schemas.inputs import DEFAULT_ENCODER, DEFAULT_SIZE, FeatureOptions
from plr.schemas.models import VideoFeatureSpec
from plr.settings import Compute, Settings

DEFAULT_RATE = 5.0
# Turns a pretrained model's name and a picture size into a graph. It needs torch, so the caller brings it.
ExportEncoder = Callable[[str, int], bytes]

_BATCH = {"cpu": 8, "cuda": 64}


class Extractor:
    """Safe to call from several threads."""

    def __init__(self, video_spec: VideoFeatureSpec, graph: bytes, compute: Compute) -> None:
        try:
            device = choose_device(compute.device)
            self._session = open_session(graph, replace(compute, device=device, cuda_graphs=False))
            self.encode(np.zeros((2, video_spec.size, video_spec.size, 3), np.uint8))
        except PlrError:
            raise
        # ONNX Runtime's errors have no base of their own.
        except Exception as error:
            cause = " ".join(str(error).split())[:200]
            raise SetupError(
                f"{video_spec} does not run ({cause}); it must take uint8 [frames, size, size, 3]"
            ) from None
        self.video_spec, self.batch = video_spec, _BATCH[device]

    def encode(self, pictures: NDArray[np.uint8]) -> FloatArray:
        """[N, size, size, 3] -> [N, width]"""
        return self._session.run(None, {self._session.get_inputs()[0].name: pictures})[0]

    def extract(self, file: IO[bytes]) -> FloatArray:
        """Row i describes the frame that is shown at (i + 0.5) / rate."""
        parts, rows, seconds = [], 0, round(duration(file))
        frames = sample(file, self.video_spec.rate, self.video_spec.size)
        # The next batch is decoded while this one is encoded.
        with closing(frames), ThreadPoolExecutor(1) as decoder:
            ahead = decoder.submit(list, islice(frames, self.batch))
            while batch := ahead.result():
                ahead = decoder.submit(list, islice(frames, self.batch))
                pictures, counts = zip(*batch, strict=True)
                parts.append(self.encode(np.stack(pictures)).repeat(counts, axis=0))
                rows += sum(counts)
                show_progress("seconds extracted", round(rows / self.video_spec.rate), seconds)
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
