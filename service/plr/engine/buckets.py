"""The graphs at a few fixed lengths, with their inputs and outputs at fixed addresses, as CUDA graphs need them."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.errors import SetupError
from plr.engine.manifest import ModelSpec, Part
from plr.engine.network import MOST_SPANS, Query, fixed_draws
from plr.runtime import onnxruntime, open_session
from plr.settings import Compute

# The last holds a chunk with the detector's margins.
LENGTHS = (576, 1152, 2304, 4608, 9792)


class _Bound:
    """A session that always reads and writes the same buffers on its device."""

    def __init__(self, graph: bytes, compute: Compute, length: int, inputs: Mapping[str, Any]) -> None:
        sizes = {"rows_count": length, "mask_count": length, "spans_count": MOST_SPANS, "labels_count": MOST_SPANS}
        # Only of inputs: an output of the detector is also called spans.
        sizes = {name: size for name, size in sizes.items() if name.removesuffix("_count") in inputs}
        self._session = open_session(graph, compute, videos=1, **sizes)
        self._binding = self._session.io_binding()
        for name, value in inputs.items():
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
    """The three graphs at one length. The encoder writes the buffer that the other two read."""

    def __init__(self, graphs: Mapping[Part, bytes], spec: ModelSpec, compute: Compute, length: int) -> None:
        def on_device(array: np.ndarray) -> Any:
            return onnxruntime().OrtValue.ortvalue_from_numpy(array, compute.device, 0)

        self.length = length
        self._features = on_device(np.zeros((1, length, spec.width), np.float32))
        self._mask = on_device(np.ones((1, length, 1), np.float32))
        ones = np.ones(1, np.float32)
        spans, labels = np.array([[0, 1]], np.float32), np.zeros(1, np.int64)
        query = _padded(Query(spans, labels, ones, ones.copy(), *fixed_draws(spec.synthesis)))
        self._query = {name: on_device(array) for name, array in query.inputs().items()}

        encoder = _Bound(graphs["encoder"], compute, length, {"rows": self._features, "mask": self._mask})
        self._latent = encoder.outputs[0]
        video = {"rows": self._latent, "mask": self._mask}
        self.parts = {"encoder": encoder, "refiner": _Bound(graphs["refiner"], compute, length, video | self._query)}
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
        return [output[: len(query.spans)] for output in outputs] if query else outputs

    def _upload(self, buffer: Any, rows: FloatArray) -> None:
        """What an earlier video left beyond the end is masked."""
        self._staging[buffer][0, : len(rows)] = rows
        buffer.update_inplace(self._staging[buffer])
        self._mask.update_inplace((np.arange(self.length) < len(rows)).astype(np.float32)[None, :, None])


def _on_host(value: Any) -> np.ndarray:
    # On the CPU, numpy() is a view of the buffer.
    return value.numpy().copy() if value.device_name() == "cpu" else value.numpy()


def _padded(query: Query) -> Query:
    index = np.arange(MOST_SPANS).clip(max=len(query.spans) - 1)
    return query._replace(spans=query.spans[index], labels=query.labels[index])


class Buckets:
    """Every length is opened and run at the start. Callers' other work overlaps with the device's."""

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
        if not fitting or (query and len(query.spans) > MOST_SPANS):
            return None
        return self._thread.submit(fitting[0].run, part, rows, query).result()
