"""What the pipeline asks of a model. ONNX Runtime and torch each implement it. Times are in rows."""

from typing import NamedTuple, Protocol

from plr.core.arrays import FloatArray, IntArray


class Query(NamedTuple):
    spans: FloatArray  # [N, 2], N >= 1
    labels: IntArray  # [N], -1 for none
    tolerance: FloatArray  # [1]
    trust: FloatArray  # [1]
    jitter: FloatArray  # [K, 2]
    noise: FloatArray  # [K, bins, W]


class Refined(NamedTuple):
    shift: FloatArray  # [N, 2]
    std: FloatArray  # [N, 2]
    predicted: IntArray  # [N]
    support: FloatArray  # [N, S]: logits in favour of the refined segment
    mie: FloatArray  # [N]


class Network(Protocol):
    def encode(self, features: FloatArray) -> FloatArray:
        """[T, width] -> latent [T, D]"""

    def propose(self, latent: FloatArray) -> tuple[FloatArray, FloatArray]:
        """-> spans [P, 2] and scores [P, C], before NMS"""

    def refine(self, latent: FloatArray, query: Query) -> Refined: ...
