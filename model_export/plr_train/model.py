"""The trained parts, the networks that they make, and the torch side of the `Network` protocol.

In every network, tensors are channels-last and times are in rows.
Axes: B videos, T rows, D model width, C classes, P pyramid points, N candidates, K votes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.core.arrays import FloatArray
from plr.engine.network import Edges, Proposed, Query, Refined
from plr.schemas.models import SignalFeatureSpec
from plr_train.data.dataset import Dataset
from plr_train.detectors.actionformer import ActionFormer
from plr_train.detectors.base import Detector
from plr_train.detectors.bmn import Bmn
from plr_train.detectors.window_classifiers import WindowClassifiers
from plr_train.layers import ConvStack, TransformerBlock, grouped_conv
from plr_train.options import Options
from plr_train.refiner.edges import EdgeModel, EdgeReader
from plr_train.refiner.plsr import EdgePlsr, PaperPlsr, RegionHead

# In standard deviations. Keeps a channel that hardly varied in training from swamping the others.
_CLIP = 10.0
DETECTORS: dict[str, type[Detector]] = {"actionformer": ActionFormer, "bmn": Bmn, "windows": WindowClassifiers}


class _BmnBase(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.second = grouped_conv(inputs, width), grouped_conv(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.second(self.first(x) * mask)


class Normaliser(nn.Module):
    """Standardises features. A `projection` [their width, `width`] then blends the families of a video's."""

    def __init__(self, mean: FloatArray, std: FloatArray, projection: FloatArray | None = None) -> None:
        super().__init__()
        self.mean, self.std = (nn.Buffer(torch.tensor(values, dtype=torch.float32)) for values in (mean, std))
        self.projection = None if projection is None else nn.Buffer(torch.tensor(projection))
        self.width = len(mean) if projection is None else projection.shape[1]

    def normalise(self, features: Tensor) -> Tensor:
        standard = F.hardtanh((features - self.mean) / self.std, -_CLIP, _CLIP)
        return standard if self.projection is None else standard @ self.projection


class Encoder(Normaliser):
    """Features -> the latent that detector and refiner share: ActionFormer's two full-rate blocks, or BMN's base."""

    def __init__(self, feature_width: int, options: Options, projection: FloatArray | None = None) -> None:
        super().__init__(np.zeros(feature_width), np.ones(feature_width), projection)
        width = options.width
        base, blocks = (_BmnBase, 0) if options.detector == "bmn" else (ConvStack, 2)
        self.embedding = base(self.width, width)
        self.blocks = nn.ModuleList(
            TransformerBlock(width, options.heads, options.windows[0], halve=False) for _ in range(blocks)
        )
        self.position_encoding = options.position_encoding
        self.frequencies = nn.Buffer(1e4 ** (-torch.arange(0, width, 2) / width), persistent=False)

    def embed(self, normalised: Tensor, mask: Tensor) -> Tensor:
        x = self.embedding(normalised * mask, mask)
        if self.position_encoding:
            angles = torch.arange(x.shape[1], device=x.device)[:, None] * self.frequencies
            x = x + torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1) * x.shape[2] ** -0.5
        for block in self.blocks:
            x, _ = block(x, mask)
        return x * mask

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """features [B, T, width], mask [B, T, 1] -> latent [B, T, D]"""
        return self.embed(self.normalise(features), mask)


class Learner(nn.Module):
    """The parts that share one latent and train together."""

    def __init__(
        self,
        feature_width: int,
        classes: int,
        options: Options,
        signal_spec: SignalFeatureSpec | None = None,
        projection: FloatArray | None = None,
    ) -> None:
        super().__init__()
        self.options, self.encoder = options, Encoder(feature_width, options, projection)
        self.detector = DETECTORS[options.detector](classes, options, signal_spec)
        self.region = RegionHead(classes, options)

    @classmethod
    def for_dataset(cls, dataset: Dataset, options: Options) -> "Learner":
        """Untrained, but with the data's normalisation."""
        learner = cls(len(dataset.mean), len(dataset.classes), options, dataset.signal_spec, dataset.projection)
        learner.encoder.mean.copy_(torch.from_numpy(dataset.mean))
        learner.encoder.std.copy_(torch.from_numpy(dataset.std))
        return learner


class _EncoderWithEvidence(nn.Module):
    def __init__(self, encoder: Encoder, edges: EdgeModel) -> None:
        super().__init__()
        self.encoder, self.edges = encoder, edges

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        normalised = self.encoder.normalise(features)
        return torch.cat([self.encoder.embed(normalised, mask), self.edges(normalised, mask)], dim=2)


class Model(nn.Module):
    """For inference: `encoder`, `detector`, `edges` and `refiner`. Without an edge model, that has the paper's form."""

    def __init__(self, learner: Learner, edges: EdgeModel | None) -> None:
        super().__init__()
        self.encoder = _EncoderWithEvidence(learner.encoder, edges) if edges else learner.encoder
        self.detector, self.options = learner.detector, learner.options
        self.edges = EdgeReader(edges) if edges else None
        self.refiner = EdgePlsr(learner.region, edges) if edges else PaperPlsr(learner.region)
        self.feature_moments = learner.encoder.mean.numpy(force=True), learner.encoder.std.numpy(force=True)
        self.eval()


class TorchNetwork:
    def __init__(self, model: Model) -> None:
        self._model = model

    @torch.no_grad()
    def encode(self, features: FloatArray) -> FloatArray:
        return self._model.encoder(*self._video(features))[0].cpu().numpy()

    @torch.no_grad()
    def propose(self, latent: FloatArray) -> Proposed:
        return Proposed(*(output[0].cpu().numpy() for output in self._model.detector(*self._video(latent))))

    @torch.no_grad()
    def classify(self, windows: FloatArray) -> FloatArray:
        return self._model.detector(self._tensor(windows)).cpu().numpy()

    @torch.no_grad()
    def edges(self, latent: FloatArray, query: Query) -> Edges | None:
        if self._model.edges is None:
            return None
        outputs = self._model.edges(*self._video(latent), *(self._tensor(column)[None] for column in query[:2]))
        return Edges(*(output[0].cpu().numpy() for output in outputs))

    @torch.no_grad()
    def refine(self, latent: FloatArray, query: Query) -> Refined:
        outputs = self._model.refiner(*self._video(latent), *map(self._tensor, query.inputs().values()))
        return Refined(*(output[0].cpu().numpy() for output in outputs))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=next(self._model.parameters()).device)

    def _video(self, rows: FloatArray) -> tuple[Tensor, Tensor]:
        batch = self._tensor(rows)[None]
        return batch, torch.ones_like(batch[..., :1])
