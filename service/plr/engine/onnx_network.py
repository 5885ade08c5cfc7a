"""The ONNX side of the pipeline's `Network` protocol."""

from typing import Any

import numpy as np

from plr.core.arrays import FloatArray
from plr.engine.bundle import Bundle
from plr.engine.network import Query, Refined
from plr.engine.runtime import onnxruntime, open_sessions
from plr.settings import Device

# After a video longer than this, the runtime hands its working memory back.
_LONG_ROWS = 16_384


class OnnxNetwork:
    """Safe to call from several threads."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        graphs = [bundle.graphs["encoder"], bundle.graphs["detector"], bundle.graphs["refiner"]]
        (self._encoder, self._detector, self._refiner), self.device = open_sessions(graphs, device)
        self._release = onnxruntime().RunOptions()
        arenas = "cpu:0;gpu:0" if self.device == "cuda" else "cpu:0"
        self._release.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)

    def encode(self, features: FloatArray) -> FloatArray:
        return self._run(self._encoder, features)[0]

    def propose(self, latent: FloatArray) -> tuple[FloatArray, FloatArray]:
        spans, scores = self._run(self._detector, latent)
        return spans, scores

    def refine(self, latent: FloatArray, query: Query) -> Refined:
        batched = query._replace(spans=query.spans[None], labels=query.labels[None])
        return Refined(*self._run(self._refiner, latent, **batched._asdict()))

    def _run(self, session: Any, rows: FloatArray, **others: np.ndarray) -> list[Any]:
        inputs = {"rows": rows[None], "mask": np.ones((1, len(rows), 1), np.float32), **others}
        outputs = session.run(None, inputs, self._release if len(rows) > _LONG_ROWS else None)
        return [output[0] for output in outputs]
