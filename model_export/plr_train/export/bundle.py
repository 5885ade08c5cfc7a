"""A training run -> ONNX graphs for any batch size, length and number of candidates, checked against torch."""

import io
import logging
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from plr.core.arrays import FloatArray
from plr.core.errors import SetupError
from plr.engine.bundle import Bundle
from plr.engine.manifest import ModelSpec, Part, graph_name
from plr.engine.network import QUERY_INPUTS, Edges, Network, Query, Refined, fixed_draws
from plr.engine.onnx_network import OnnxNetwork
from plr.settings import Compute, Precision
from plr_train.detectors.base import Signature
from plr_train.export.int8 import with_int8, with_winograd
from plr_train.layers import WIDE, with_half_precision
from plr_train.model import Model, TorchNetwork
from plr_train.stages.run import Run, load_parts

log = logging.getLogger(__name__)

_OPSET = 20
# Traced at sizes that the parity check does not use.
_VIDEOS, _ROWS, _CANDIDATES = 2, 71, 7
LENGTHS = (1, 31, 33, 577, 2305)
# As a share of an output's largest value. Rounding stays far below this, and a wrong graph far above.
TOLERANCE = 2e-3
ROUNDING_TOLERANCE = 0.25


def export_run(run: Run, out: Path) -> None:
    spec, model = run.result(), Model(*load_parts(run))
    bundle = Bundle.of(spec, export_graphs(model, spec) | run.frame_encoder())
    difference = check_parity(model, OnnxNetwork(bundle, Compute(), plain=True), spec)
    if graph_name("encoder", "winograd") in bundle.graphs:
        check_parity(model, OnnxNetwork(bundle, Compute()), spec)
    for precision in other_precisions(model):
        check_rounding(model, OnnxNetwork(bundle, Compute(precision=precision)), spec)
    bundle.write(out)
    log.info("Wrote the model to %s; its ONNX graphs match torch to %.0e.", out, difference)


def export_graphs(model: Model, spec: ModelSpec) -> dict[str, bytes]:
    """In float32. The encoder and the detector also come in the precisions that they gain from."""
    features, mask = torch.zeros(_VIDEOS, _ROWS, spec.width), torch.ones(_VIDEOS, _ROWS, 1)
    latent = torch.zeros(_VIDEOS, _ROWS, model.encoder(features[:, :1], mask[:, :1]).shape[2])
    spans = torch.tensor([0.0, 9.0]).repeat(_VIDEOS, _CANDIDATES, 1)
    labels = torch.zeros(_VIDEOS, _CANDIDATES, dtype=torch.int64)
    shared = torch.ones(1), *map(torch.from_numpy, fixed_draws(spec.synthesis))
    asked = {"rows": latent, "mask": mask, "spans": spans, "labels": labels}
    signature = Signature.by_video(asked, Refined._fields, **dict(zip(QUERY_INPUTS[2:], shared, strict=True)))
    graphs = {"refiner": to_onnx(model.refiner, signature)}
    if model.edges:
        graphs["edges"] = to_onnx(model.edges, Signature.by_video(asked, Edges._fields))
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


def check_parity(
    model: Model, exported: Network, spec: ModelSpec, lengths: Iterable[int] = LENGTHS, counts: Iterable[int] = (1, 50)
) -> float:
    """Compare all outputs on random features -> the largest relative difference"""
    reference = TorchNetwork(model)
    rng = np.random.default_rng(0)
    worst = 0.0
    for rows in lengths:
        latent, pairs = _encoder_and_detector_outputs(model, exported, spec, rows, rng)
        for count in counts:
            starts = rng.uniform(-0.5, rows - 1, count)
            spans = np.stack([starts, starts + rng.uniform(0.5, min(rows, 200), count)], axis=1)
            labels = rng.integers(-1, len(spec.classes), count)
            query = Query(spans.astype(np.float32), labels, np.ones(1, np.float32), *fixed_draws(spec.synthesis))
            ours, theirs = reference.refine(latent, query), exported.refine(latent, query)
            # Rounding may break a near tie between two classes either way, and the rest follows the class.
            same = ours.predicted == theirs.predicted
            if np.count_nonzero(~same) > 1 + count // 100:
                raise _mismatch(rows, "other classes")
            pairs += [(a[same].astype(np.float32), b[same]) for a, b in zip(ours, theirs, strict=True)]
            named = query._replace(labels=labels.clip(0))
            pairs += zip(reference.edges(latent, named) or (), exported.edges(latent, named) or (), strict=True)
        for expected, found in pairs:
            if expected.shape != found.shape:
                raise _mismatch(rows, f"shape {found.shape} for {expected.shape}")
            difference = float(np.abs(expected - found).max(initial=0) / np.abs(expected).max(initial=1))
            if not difference <= TOLERANCE:
                raise _mismatch(rows, f"a difference of {difference:.1e}")
            worst = max(worst, difference)
    return worst


def check_rounding(model: Model, rounded: Network, spec: ModelSpec) -> float:
    """The same for graphs in fewer bits, which only have to be near -> the largest relative error of an output"""
    rows = LENGTHS[3]
    _, pairs = _encoder_and_detector_outputs(model, rounded, spec, rows, np.random.default_rng(0))
    worst = np.max([np.linalg.norm(b - a) / np.maximum(np.linalg.norm(a), 1) for a, b in pairs])
    if not worst <= ROUNDING_TOLERANCE:
        raise _mismatch(rows, f"an error of {worst:.1e} in fewer bits")
    return float(worst)


def _encoder_and_detector_outputs(
    model: Model, exported: Network, spec: ModelSpec, rows: int, rng: np.random.Generator
) -> tuple[FloatArray, list[tuple[FloatArray, FloatArray]]]:
    """On random features with the training set's mean and spread -> torch's latent, and each output from both"""
    reference, (mean, std) = TorchNetwork(model), model.feature_moments
    features = (mean + std * rng.standard_normal((rows, spec.width))).astype(np.float32)
    latent = reference.encode(features)
    ours, theirs = (model.detector.outputs(network, spec, features, latent) for network in (reference, exported))
    return latent, [(latent, exported.encode(features)), *zip(ours, theirs, strict=True)]


def _mismatch(rows: int, what: str) -> SetupError:
    return SetupError(
        f"the ONNX graphs do not match torch ({what} at {rows} rows), so no bundle was written; "
        "install the versions in constraints.txt and run plr export"
    )
