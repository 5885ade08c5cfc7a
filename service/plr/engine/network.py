"""What the pipeline asks of a model. ONNX Runtime and torch each implement it. Times are in rows."""

from typing import NamedTuple, Protocol

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.engine.manifest import Synthesis

# Spans a call to the refiner: few enough to stay in the processor's cache.
MOST_SPANS = 256
# What the graphs of every bundle call the fields of `Query` and of `Proposed`. A graph takes those that it needs.
QUERY_INPUTS = ("spans", "labels", "tolerance", "jitter", "noise")
PROPOSED_OUTPUTS = ("spans", "scores", "anchors")


class Query(NamedTuple):
    spans_rows: FloatArray  # [N, 2], N >= 1
    labels: IntArray  # [N], -1 for none
    moves: FloatArray  # [1]: the paper's refiner moves the spans if this is above 0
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


class Edges(NamedTuple):
    """The edge model's evidence. Every span has a label."""

    curves: FloatArray  # [N, 2, BINS]: the log-likelihood of each bin around the start and around the end
    usual: FloatArray  # [N, 2]: the mean and the spread of the class's log length, in rows
    confirmed: FloatArray  # [N]: 1 if several training videos showed the class, else 0


class Refined(NamedTuple):
    # [N, 2], in rows. Only the paper's refiner moves a span, and the other gives zeros.
    shift: FloatArray
    std: FloatArray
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

    def edges(self, latent: FloatArray, query: Query) -> Edges | None:
        """None for the paper's refiner, which has no edge model."""

    def refine(self, latent: FloatArray, query: Query) -> Refined: ...
