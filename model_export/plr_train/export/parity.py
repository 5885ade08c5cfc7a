"""Holding the exported networks against torch's."""

from collections.abc import Iterable

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.errors import SetupError
from plr.engine.manifest import ModelSpec
from plr.engine.network import Network, Query, fixed_draws
from plr_train.model import Model, TorchNetwork

LENGTHS = (1, 31, 33, 577, 2305)
# As a share of an output's largest value. Rounding stays far below this, and a wrong graph far above.
TOLERANCE = 2e-3
ROUNDING_TOLERANCE = 0.25


def check_parity(
    model: Model, exported: Network, spec: ModelSpec, lengths: Iterable[int] = LENGTHS, counts: Iterable[int] = (1, 50)
) -> float:
    """Compare all outputs on random features -> the largest relative difference"""
    reference = TorchNetwork(model)
    rng = np.random.default_rng(0)
    tolerance, evidence_scale = np.array([[0.1], [1.0]], np.float32)
    worst = 0.0
    for rows in lengths:
        latent, pairs = _encoder_and_detector_outputs(model, exported, spec, rows, rng)
        for count in counts:
            starts = rng.uniform(-0.5, rows - 1, count)
            spans = np.stack([starts, starts + rng.uniform(0.5, min(rows, 200), count)], axis=1)
            labels = rng.integers(-1, len(spec.classes), count)
            query = Query(spans.astype(np.float32), labels, tolerance, evidence_scale, *fixed_draws(spec.synthesis))
            ours, theirs = reference.refine(latent, query), exported.refine(latent, query)
            # Rounding may break a near tie between two classes either way, and the rest follows the class.
            same = ours.predicted == theirs.predicted
            if np.count_nonzero(~same) > 1 + count // 100:
                raise _mismatch(rows, "other classes")
            pairs += [(a[same].astype(np.float32), b[same]) for a, b in zip(ours, theirs, strict=True)]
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
