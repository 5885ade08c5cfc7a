"""The three networks of a model, and the torch side of the pipeline's `Network` protocol."""

import numpy as np
import torch
from torch import Tensor, nn

from plr.core.arrays import FloatArray
from plr.engine.network import Query, Refined
from plr_train.models.actionformer import ActionFormer
from plr_train.models.encoder import Encoder
from plr_train.models.plsr import EdgePlsr, PaperPlsr, Plsr
from plr_train.options import Options


class Model(nn.Module):
    def __init__(self, feature_width: int, classes: int, options: Options) -> None:
        super().__init__()
        self.classes = classes
        self.encoder = Encoder(feature_width, options)
        self.detector = ActionFormer(classes, options)
        self.refiner: Plsr = (EdgePlsr if options.refiner == "edges" else PaperPlsr)(classes, options)


class TorchNetwork:
    """Runs a model, which must be in eval mode, on one video at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @torch.no_grad()
    def encode(self, features: FloatArray) -> FloatArray:
        return self._model.encoder(*self._video(features))[0].cpu().numpy()

    @torch.no_grad()
    def propose(self, latent: FloatArray) -> tuple[FloatArray, FloatArray]:
        spans, scores = self._model.detector(*self._video(latent))
        return spans[0].cpu().numpy(), scores[0].cpu().numpy()

    @torch.no_grad()
    def refine(self, latent: FloatArray, query: Query) -> Refined:
        spans, labels, *shared = map(self._tensor, query)
        outputs = self._model.refiner(*self._video(latent), spans[None], labels[None], *shared)
        return Refined(*(output[0].cpu().numpy() for output in outputs))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._model.encoder.mean.device)

    def _video(self, rows: FloatArray) -> tuple[Tensor, Tensor]:
        batch = self._tensor(rows)[None]
        return batch, torch.ones_like(batch[..., :1])
