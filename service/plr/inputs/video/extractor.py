"""Runs a frame encoder over videos. The encoder is an ONNX graph, so this needs no torch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import IO

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, as_features
from plr.core.errors import InputError, PlrError, SetupError
from plr.core.grid import TimeGrid
from plr.engine.bundle import Bundle
from plr.inputs.video.frames import sample
from plr.runtime import choose_device, open_session
from plr.schemas.models import VideoFeatureSpec
from plr.settings import Compute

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

    @classmethod
    def of(cls, bundle: Bundle, compute: Compute) -> "Extractor":
        return cls(video_spec_of(bundle), bundle.graphs["frames"], compute)

    def encode(self, pictures: NDArray[np.uint8]) -> FloatArray:
        """[N, size, size, 3] -> [N, width]"""
        return self._session.run(None, {self._session.get_inputs()[0].name: pictures})[0]

    def extract(self, file: IO[bytes], progress: Callable[[int], None] = lambda _: None) -> FloatArray:
        """Row i describes the frame that is shown at (i + 0.5) / rate. `progress` gets the rows so far."""
        parts, rows = [], 0
        frames = sample(file, self.video_spec.rate, self.video_spec.size)
        # The next batch is decoded while this one is encoded.
        with closing(frames), ThreadPoolExecutor(1) as decoder:
            ahead = decoder.submit(list, islice(frames, self.batch))
            while batch := ahead.result():
                ahead = decoder.submit(list, islice(frames, self.batch))
                pictures, counts = zip(*batch, strict=True)
                parts.append(self.encode(np.stack(pictures)).repeat(counts, axis=0))
                progress(rows := rows + sum(counts))
        return as_features(np.concatenate(parts))


def video_spec_of(bundle: Bundle) -> VideoFeatureSpec:
    if bundle.manifest.video_spec is None:
        raise InputError("this model takes features, not videos; train it on videos, or on the output of plr extract")
    return bundle.manifest.video_spec


def video_grid(bundle: Bundle, rate: float | None, offset: float | None) -> TimeGrid:
    if rate is not None or offset is not None:
        raise InputError("a video has its own times; leave out rate and offset")
    return video_spec_of(bundle).grid
