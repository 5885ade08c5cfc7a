"""The model's three networks as ONNX graphs, for any batch size, length and number of candidates."""

import io
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from plr.engine.manifest import ModelSpec, Part, graph_name
from plr.engine.network import QUERY_INPUTS, Proposed, Refined, fixed_draws
from plr.settings import Precision
from plr_train.model import Model
from plr_train.precision import with_int8, with_short_floats
from plr_train.winograd import with_winograd

_OPSET = 20
# Traced at sizes that the parity check does not use.
_VIDEOS, _ROWS, _CANDIDATES = 2, 71, 7


def export_graphs(model: Model, spec: ModelSpec, *others: Precision) -> dict[str, bytes]:
    """In float32. The encoder and the detector also come in the `others`."""
    features, mask = torch.zeros(_VIDEOS, _ROWS, spec.width), torch.ones(_VIDEOS, _ROWS, 1)
    latent = torch.zeros(_VIDEOS, _ROWS, model.encoder(features[:, :1], mask[:, :1]).shape[2])
    spans = torch.tensor([0.0, 9.0]).repeat(_VIDEOS, _CANDIDATES, 1)
    labels = torch.zeros(_VIDEOS, _CANDIDATES, dtype=torch.int64)
    query = spans, labels, torch.ones(1), torch.ones(1), *map(torch.from_numpy, fixed_draws(spec.synthesis))
    asked = dict(zip(QUERY_INPUTS, query, strict=True))
    graphs = {"refiner": _export(model.refiner, {"rows": latent, "mask": mask, **asked}, Refined._fields)}
    wide: dict[Part, tuple[nn.Module, Tensor, Sequence[str]]] = {
        "encoder": (model.encoder, features, ["latent"]),
        "detector": (model.detector, latent, Proposed._fields),
    }
    if spec.classifiers and spec.signal_spec:
        windows = torch.zeros(_CANDIDATES, spec.classifiers.longest(spec.signal_spec), spec.signal_spec.channels)
        axes = {name: {0: "windows"} for name in ("windows", "chances")}
        graphs["detector"] = to_onnx(wide.pop("detector")[0], {"windows": windows}, ["chances"], axes)
    for part, (module, rows, outputs) in wide.items():
        inputs = {"rows": rows, "mask": mask}
        graphs[part] = _export(with_winograd(module), inputs, outputs)
        if "int8" in others:
            graphs[graph_name(part, "int8")] = with_int8(graphs[part])
        if "float16" in others:
            graphs[graph_name(part, "float16")] = _export(with_short_floats(module, torch.float16), inputs, outputs)
    return graphs


def _export(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> bytes:
    batched = [name for name in (*inputs, *outputs) if name not in ("tolerance", "trust", "jitter", "noise")]
    return to_onnx(module, inputs, outputs, {name: {0: "videos", 1: f"{name}_count"} for name in batched})


def to_onnx(
    module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str], axes: dict[str, dict[int, str]]
) -> bytes:
    graph = io.BytesIO()
    # The tracing exporter takes about a second where the torch.export one takes most of a minute.
    # It can freeze a length without a word, which is what the parity check is there to catch.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes=axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    return graph.getvalue()
