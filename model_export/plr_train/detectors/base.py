"""What training and export ask of a detector."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from plr.core.arrays import FloatArray
from plr.engine.manifest import Decoding, ModelSpec
from plr.engine.network import PROPOSED_OUTPUTS, Network
from plr.schemas.records import Policy
from plr.settings import Precision
from plr.timeline.fit import Labelled
from plr_train.data.dataset import Dataset
from plr_train.data.videos import LabelledVideo
from plr_train.options import Options
from plr_train.spans import Truth

# From the labels of a step's batch to the targets that a detector's `loss` takes.
TargetSampler = Callable[[Truth, np.random.Generator], Any]


class Signature(NamedTuple):
    """Of an ONNX graph."""

    example_inputs: dict[str, Tensor]
    outputs: Sequence[str]
    # The names of the axes that may have any size.
    axes: dict[str, dict[int, str]]

    @classmethod
    def by_video(cls, inputs: dict[str, Tensor], outputs: Sequence[str], **shared: Tensor) -> "Signature":
        """All but the `shared` inputs are [videos, any count, ...]."""
        return cls(inputs | shared, outputs, {name: {0: "videos", 1: f"{name}_count"} for name in (*inputs, *outputs)})


class Detector(nn.Module, ABC):
    """Made from the number of classes, the options and any signal's spec.

    The defaults are for one that proposes spans from the encoder's latent.
    """

    # Those that a wide model with this detector is also exported in.
    faster_precisions: tuple[Precision, ...] = ()

    @staticmethod
    def settle_options(options: Options, dataset: Dataset) -> Options:
        """Fill in the options that depend on the data, or refuse the data."""
        return options

    @staticmethod
    @abstractmethod
    def decoding(options: Options) -> Decoding:
        """How the service reads a long video in parts, and makes a list of the output."""

    def target_sampler(self, videos: Sequence[LabelledVideo]) -> TargetSampler:
        return lambda truth, _: truth

    @abstractmethod
    def loss(self, latent: Tensor, mask: Tensor, targets: Any, /) -> Tensor: ...

    @staticmethod
    def fit_policy(recordings: Sequence[Labelled], policy: Policy) -> Policy:
        """Fit whatever part of the policy its detections depend on."""
        return policy

    def signature(self, latent: Tensor) -> Signature:
        return Signature.by_video({"rows": latent, "mask": torch.ones_like(latent[..., :1])}, PROPOSED_OUTPUTS)

    def outputs(self, network: Network, spec: ModelSpec, features: FloatArray, latent: FloatArray) -> list[FloatArray]:
        """What export compares between two implementations of it."""
        # It never sees more than one part of a long video, and its memory is sized for that.
        most = part.before + part.rows + part.after if (part := spec.decoding.windowing) else None
        spans, scores, anchors = network.propose(latent[:most])
        return [spans - anchors[:, None], scores, anchors]
