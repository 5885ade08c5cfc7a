"""The ONNX side of the pipeline's `Network` protocol."""

import logging
import platform
import threading
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from cachetools import cached

from plr.core.arrays import FloatArray
from plr.engine.buckets import Buckets
from plr.engine.bundle import Bundle
from plr.engine.manifest import PARTS, Manifest, Part, graph_name
from plr.engine.network import Proposed, Query, Refined
from plr.runtime import choose_device, onnxruntime, open_session
from plr.settings import Compute, Precision

log = logging.getLogger(__name__)

# After a video longer than this, the runtime hands its working memory back.
_LONG_ROWS = 16_384


def _precision(manifest: Manifest, compute: Compute) -> Precision:
    if compute.precision == "int8" and compute.device == "cuda":
        log.warning("Running in float32: the int8 graphs are for a CPU.")
        return "float32"
    if graph_name("encoder", compute.precision) not in manifest.graphs:
        log.warning(
            "Running in float32: this model has no %s graphs, as it would not gain from them.", compute.precision
        )
        return "float32"
    return compute.precision


class OnnxNetwork:
    """Safe to call from several threads."""

    def __init__(self, bundle: Bundle, compute: Compute, *, plain: bool = False) -> None:
        self.device = choose_device(compute.device)
        compute = replace(compute, device=self.device)
        self.precision = _precision(bundle.manifest, compute)
        # Winograd's convolutions have been timed on x86 processors alone.
        timed = self.device == "cpu" and platform.machine() in ("x86_64", "AMD64") and not plain
        form: Precision | Literal["winograd"] = "winograd" if timed and self.precision == "float32" else self.precision
        graphs = {part: bundle.graphs.get(graph_name(part, form), bundle.graphs[part]) for part in PARTS}
        any_length = replace(compute, cuda_graphs=False)
        # Opened on first use, so that refining never pays for the detector's.
        opened = cached({}, condition=threading.Condition())
        self._session = opened(lambda part: open_session(graphs[part], any_length, videos=1))
        fixed = compute.cuda_graphs and not bundle.manifest.classifiers
        self._buckets = Buckets(graphs, bundle.manifest, compute) if fixed else None
        self._release = onnxruntime().RunOptions()
        arenas = "cpu:0;gpu:0" if self.device == "cuda" else "cpu:0"
        self._release.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)

    def encode(self, features: FloatArray) -> FloatArray:
        return self._run("encoder", features)[0]

    def propose(self, latent: FloatArray) -> Proposed:
        return Proposed(*self._run("detector", latent))

    def classify(self, windows: FloatArray) -> FloatArray:
        return self._session("detector").run(None, {"windows": windows})[0]

    def refine(self, latent: FloatArray, query: Query) -> Refined:
        return Refined(*self._run("refiner", latent, query))

    def _run(self, part: Part, rows: FloatArray, query: Query | None = None) -> list[Any]:
        if self._buckets and (outputs := self._buckets.run(part, rows, query)):
            return outputs
        inputs = {"rows": rows[None], "mask": np.ones((1, len(rows), 1), np.float32)}
        inputs |= query.inputs() if query else {}
        outputs = self._session(part).run(None, inputs, self._release if len(rows) > _LONG_ROWS else None)
        return [output[0] for output in outputs]
