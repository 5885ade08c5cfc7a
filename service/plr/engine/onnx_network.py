"""The ONNX side of the pipeline's `Network` protocol: sessions for any length, and CUDA graphs for a few fixed ones."""

import logging
import platform
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
from cachetools import cached

from plr.core.arrays import FloatArray
from plr.core.errors import SetupError
from plr.engine.bundle import Bundle
from plr.engine.manifest import Manifest, ModelSpec, Part, graph_name
from plr.engine.network import MOST_SPANS, Edges, Proposed, Query, Refined, fixed_draws
from plr.engine.upgrade import upgraded
from plr.runtime import choose_device, onnxruntime, open_session
from plr.settings import Compute, Precision

log = logging.getLogger(__name__)

# For CUDA graphs. The last holds a chunk with the detector's margins.
LENGTHS = (576, 1152, 2304, 4608, 9792)
# After a video longer than this, the runtime hands its working memory back.
_LONG_ROWS = 16_384


def _precision(manifest: Manifest, compute: Compute) -> Precision:
    if compute.precision == "int8" and compute.device == "cuda":
        cause = "the int8 graphs are for a CPU"
    elif graph_name("encoder", compute.precision) not in manifest.graphs:
        cause = f"this model has no {compute.precision} graphs, as it would not gain from them"
    else:
        return compute.precision
    log.warning("Running in float32: %s.", cause)
    return "float32"


class OnnxNetwork:
    """Safe to call from several threads."""

    def __init__(self, bundle: Bundle, compute: Compute, *, plain: bool = False) -> None:
        self.device = choose_device(compute.device)
        compute = replace(compute, device=self.device)
        self.precision = _precision(bundle.manifest, compute)
        # Winograd's convolutions have been timed on x86 processors alone.
        timed = self.device == "cpu" and platform.machine() in ("x86_64", "AMD64") and not plain
        form: Precision | Literal["winograd"] = "winograd" if timed and self.precision == "float32" else self.precision
        stored = bundle.graphs | (upgraded(bundle.graphs["refiner"]) if bundle.manifest.format_version == 1 else {})
        graphs = {part: stored.get(graph_name(part, form), stored[part]) for part in get_args(Part) if part in stored}
        self._has_edges = "edges" in graphs
        any_length = replace(compute, cuda_graphs=False)
        # Opened on first use, so that refining never pays for the detector's.
        opened = cached({}, condition=threading.Condition())
        self._session = opened(lambda part: open_session(graphs[part], any_length, videos=1))
        fixed = compute.cuda_graphs and not bundle.manifest.classifiers
        self._buckets = _Buckets(graphs, bundle.manifest, compute) if fixed else None
        self._release = onnxruntime().RunOptions()
        arenas = "cpu:0;gpu:0" if self.device == "cuda" else "cpu:0"
        self._release.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)

    def encode(self, features: FloatArray) -> FloatArray:
        return self._run("encoder", features)[0]

    def propose(self, latent: FloatArray) -> Proposed:
        return Proposed(*self._run("detector", latent))

    def classify(self, windows: FloatArray) -> FloatArray:
        return self._session("detector").run(None, {"windows": windows})[0]

    def edges(self, latent: FloatArray, query: Query) -> Edges | None:
        return Edges(*self._run("edges", latent, query)) if self._has_edges else None

    def refine(self, latent: FloatArray, query: Query) -> Refined:
        return Refined(*self._run("refiner", latent, query))

    def _run(self, part: Part, rows: FloatArray, query: Query | None = None) -> list[Any]:
        if self._buckets and (outputs := self._buckets.run(part, rows, query)):
            return outputs
        inputs = {"rows": rows[None], "mask": np.ones((1, len(rows), 1), np.float32)}
        inputs |= query.inputs() if query else {}
        session = self._session(part)
        outputs = session.run(None, _taken_by(session, inputs), self._release if len(rows) > _LONG_ROWS else None)
        return [output[0] for output in outputs]


def _taken_by(session: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {taken.name: inputs[taken.name] for taken in session.get_inputs()}


class _Bound:
    """A session that always reads and writes the same buffers on its device."""

    def __init__(self, graph: bytes, compute: Compute, length: int, inputs: Mapping[str, Any]) -> None:
        sizes = {"rows_count": length, "mask_count": length, "spans_count": MOST_SPANS, "labels_count": MOST_SPANS}
        # Only of inputs: an output of the detector is also called spans.
        sizes = {name: size for name, size in sizes.items() if name.removesuffix("_count") in inputs}
        self._session = open_session(graph, compute, videos=1, **sizes)
        self._binding = self._session.io_binding()
        for name, value in _taken_by(self._session, inputs).items():
            self._binding.bind_ortvalue_input(name, value)
        names = [output.name for output in self._session.get_outputs()]
        for name in names:
            self._binding.bind_output(name, compute.device)
        # This run makes the outputs. The CUDA graph is recorded by the third at the latest.
        self.run()
        self.outputs = self._binding.get_outputs()
        for name, value in zip(names, self.outputs, strict=True):
            self._binding.bind_ortvalue_output(name, value)
        self.run()
        self.run()

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)


class _Bucket:
    """The graphs at one length. The encoder writes the buffer that the others read."""

    def __init__(self, graphs: Mapping[Part, bytes], spec: ModelSpec, compute: Compute, length: int) -> None:
        def on_device(array: np.ndarray) -> Any:
            return onnxruntime().OrtValue.ortvalue_from_numpy(array, compute.device, 0)

        self.length = length
        self._features = on_device(np.zeros((1, length, spec.width), np.float32))
        self._mask = on_device(np.ones((1, length, 1), np.float32))
        spans_rows, labels = np.array([[0, 1]], np.float32), np.zeros(1, np.int64)
        query = _padded(Query(spans_rows, labels, np.ones(1, np.float32), *fixed_draws(spec.synthesis)))
        self._query = {name: on_device(array) for name, array in query.inputs().items()}

        encoder = _Bound(graphs["encoder"], compute, length, {"rows": self._features, "mask": self._mask})
        self._latent = encoder.outputs[0]
        video = {"rows": self._latent, "mask": self._mask}
        readers: list[Part] = [part for part in graphs if part in ("edges", "refiner")]
        self.parts = {part: _Bound(graphs[part], compute, length, video | self._query) for part in readers}
        self.parts["encoder"] = encoder
        # A windowed detector's memory is sized for one window.
        window = spec.decoding.windowing
        if not window or all(n < window.before + window.rows + window.after for n in LENGTHS if n < length):
            self.parts["detector"] = _Bound(graphs["detector"], compute, length, video)
        # The host's copy of the latent on the device. It is read-only, so the same memory means the same values.
        self._resident: FloatArray | None = None
        self._staging = {value: np.zeros(value.shape(), np.float32) for value in (self._features, self._latent)}

    def run(self, part: Part, rows: FloatArray, query: Query | None) -> list[Any]:
        if self._resident is None or rows.__array_interface__ != self._resident.__array_interface__:
            self._resident = None
            self._upload(self._features if part == "encoder" else self._latent, rows)
        for name, array in _padded(query).inputs().items() if query else ():
            self._query[name].update_inplace(np.ascontiguousarray(array))
        self.parts[part].run()
        outputs = [_on_host(value)[0] for value in self.parts[part].outputs]
        if part == "encoder":
            self._resident = outputs[0][: len(rows)].copy()
            self._resident.flags.writeable = False
            return [self._resident]
        # The detector scores points beyond the video 0.
        return [output[: len(query.spans_rows)] for output in outputs] if query else outputs

    def _upload(self, buffer: Any, rows: FloatArray) -> None:
        """What an earlier video left beyond the end is masked."""
        self._staging[buffer][0, : len(rows)] = rows
        buffer.update_inplace(self._staging[buffer])
        self._mask.update_inplace((np.arange(self.length) < len(rows)).astype(np.float32)[None, :, None])


def _on_host(value: Any) -> np.ndarray:
    # On the CPU, numpy() is a view of the buffer.
    return value.numpy().copy() if value.device_name() == "cpu" else value.numpy()


def _padded(query: Query) -> Query:
    index = np.arange(MOST_SPANS).clip(max=len(query.spans_rows) - 1)
    return query._replace(spans_rows=query.spans_rows[index], labels=query.labels[index])


class _Buckets:
    """The graphs at a few fixed lengths, with their inputs and outputs at fixed addresses, as CUDA graphs need them.

    Every length is opened and run at the start. Callers' other work overlaps with the device's.
    """

    def __init__(self, graphs: Mapping[Part, bytes], spec: ModelSpec, compute: Compute) -> None:
        # ONNX Runtime's CUDA graphs belong to the thread that recorded them.
        self._thread = ThreadPoolExecutor(1)
        lengths = [spec.resize_rows] if spec.resize_rows else LENGTHS
        try:
            self._buckets = list(self._thread.map(lambda length: _Bucket(graphs, spec, compute, length), lengths))
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise SetupError(f"this model cannot run at fixed lengths ({cause}); unset PLR_CUDA_GRAPHS") from error

    def run(self, part: Part, rows: FloatArray, query: Query | None) -> list[Any] | None:
        """None if the input fits no bucket."""
        fitting = [bucket for bucket in self._buckets if bucket.length >= len(rows) and part in bucket.parts]
        if not fitting or (query and len(query.spans_rows) > MOST_SPANS):
            return None
        return self._thread.submit(fitting[0].run, part, rows, query).result()
