"""The model's three networks as ONNX graphs, for any batch size, length and number of candidates."""

import io
import warnings

import torch
from torch import nn

from plr.engine.manifest import ModelSpec, Part, graph_name
from plr.engine.network import QUERY_INPUTS, Refined, fixed_draws
from plr.settings import Precision
from plr_train.detectors.base import Signature
from plr_train.export.int8 import with_int8, with_winograd
from plr_train.layers import WIDE, with_half_precision
from plr_train.model import Model

_OPSET = 20
# Traced at sizes that the parity check does not use.
_VIDEOS, _ROWS, _CANDIDATES = 2, 71, 7


def export_graphs(model: Model, spec: ModelSpec) -> dict[str, bytes]:
    """In float32. The encoder and the detector also come in the precisions that they gain from."""
    features, mask = torch.zeros(_VIDEOS, _ROWS, spec.width), torch.ones(_VIDEOS, _ROWS, 1)
    latent = torch.zeros(_VIDEOS, _ROWS, model.encoder(features[:, :1], mask[:, :1]).shape[2])
    spans = torch.tensor([0.0, 9.0]).repeat(_VIDEOS, _CANDIDATES, 1)
    labels = torch.zeros(_VIDEOS, _CANDIDATES, dtype=torch.int64)
    shared = torch.ones(1), torch.ones(1), *map(torch.from_numpy, fixed_draws(spec.synthesis))
    asked = {"rows": latent, "mask": mask, "spans": spans, "labels": labels}
    signature = Signature.by_video(asked, Refined._fields, **dict(zip(QUERY_INPUTS[2:], shared, strict=True)))
    graphs = {"refiner": to_onnx(model.refiner, signature)}
    wide: dict[Part, tuple[nn.Module, Signature]] = {
        "encoder": (model.encoder, Signature.by_video({"rows": features, "mask": mask}, ["latent"])),
        "detector": (model.detector, model.detector.signature(latent)),
    }
    for part, (module, signature) in wide.items():
        graphs[part] = to_onnx(module, signature)
        if "int8" in other_precisions(model):
            graphs[graph_name(part, "winograd")] = fewer_products = to_onnx(with_winograd(module), signature)
            graphs[graph_name(part, "int8")] = with_int8(fewer_products)
        if "float16" in other_precisions(model):
            graphs[graph_name(part, "float16")] = to_onnx(with_half_precision(module, torch.float16), signature)
    return graphs


def other_precisions(model: Model) -> tuple[Precision, ...]:
    return model.detector.faster_precisions if model.options.width >= WIDE else ()


def to_onnx(module: nn.Module, signature: Signature) -> bytes:
    graph = io.BytesIO()
    # The tracing exporter takes about a second where the torch.export one takes most of a minute.
    # It can freeze a length without a word, which is what the parity check is there to catch.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            tuple(signature.example_inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(signature.example_inputs),
            output_names=list(signature.outputs),
            dynamic_axes=signature.axes,
            opset_version=_OPSET,
            dynamo=False,
        )
    return graph.getvalue()
