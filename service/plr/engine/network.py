"""What the pipeline asks of a model. ONNX Runtime and torch each implement it. Times are in rows."""

from typing import NamedTuple, Protocol

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.engine.manifest import Synthesis

# Spans a call to the refiner: few enough to stay in the processor's cache.
MOST_SPANS = 256
# What the graphs of every bundle call the fields of `Query` and of `Proposed`.
QUERY_INPUTS = ("spans", "labels", "tolerance", "trust", "jitter", "noise")
PROPOSED_OUTPUTS = ("spans", "scores", "anchors")


class Query(NamedTuple):
    spans_rows: FloatArray  # [N, 2], N >= 1
    labels: IntArray  # [N], -1 for none
    tolerance: FloatArray  # [1]
    evidence_scale: FloatArray  # [1]
    jitter: FloatArray  # [K, 2]
    noise: FloatArray  # [K, bins, W]

    def inputs(self) -> dict[str, np.ndarray]:
        """For a batch of one video."""
        return dict(zip(QUERY_INPUTS, (self.spans_rows[None], self.labels[None], *self[2:]), strict=True))


def fixed_draws(synthesis: Synthesis) -> tuple[FloatArray, FloatArray]:
    """Jitter [K, 2] and noise [K, bins, W] for boundary synthesis: the same for every request."""
    # RandomState, whose stream NumPy promises never to change. Opposite pairs add no net drift.
    rng = np.random.RandomState(0)

    def paired(scale: float, *shape: int) -> FloatArray:
        half = rng.standard_normal((synthesis.votes // 2, *shape)) * scale
        return np.concatenate([half, -half, np.zeros((synthesis.votes % 2, *shape))]).astype(np.float32)

    return paired(synthesis.jitter, 2).clip(-0.4, 0.4), paired(synthesis.noise, *synthesis.noise_shape)


class Refined(NamedTuple):
    shift: FloatArray  # [N, 2], in rows
    std: FloatArray  # [N, 2], in rows
    predicted: IntArray  # [N]
    confidence_logits: FloatArray  # [N, S]: logits in favour of the refined segment
    mie: FloatArray  # [N]
    read: FloatArray  # [N, 2]: the rows of the latent that the result depends on


class Proposed(NamedTuple):
    """Before NMS."""

    spans_rows: FloatArray  # [P, 2]
    scores: FloatArray  # [P, C]
    anchors: FloatArray  # [P]: the row from which each was seen


class Network(Protocol):
    def encode(self, features: FloatArray) -> FloatArray:
        """[T, width] -> latent [T, D]"""

    def propose(self, latent: FloatArray) -> Proposed: ...

    def classify(self, windows: FloatArray) -> FloatArray:
        """For window classifiers, in place of `propose`: [N, samples, channels] -> chances [N, scales, 1 + C]"""

    def refine(self, latent: FloatArray, query: Query) -> Refined: ...
