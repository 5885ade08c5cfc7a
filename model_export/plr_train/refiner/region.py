"""PLSR's region head: what a span holds, read from the detector's latent at a fixed number of bins."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.layers import TimeConv
from plr_train.options import Options
from plr_train.refiner.proposals import Proposals
from plr_train.spans import length, sample

_BINS, _WIDTH, _HIDDEN = 16, 32, 128
NOISE_SHAPE = (_BINS, _WIDTH)
# The paper widens a span by half its length; we read that as a quarter on each side.
CONTEXT = 0.25


class Reading(NamedTuple):
    logits: Tensor  # [B, N, K, C + 1], the background last
    overlap: Tensor  # [B, N, K], the logit of the best tIoU with any true segment
    offsets: Tensor  # [B, N, K, 2], in lengths; trained only for the paper's form


class RegionHead(nn.Module):
    def __init__(self, classes: int, options: Options) -> None:
        super().__init__()
        self.classes, self.regresses = classes, options.refiner == "paper"
        self.bins = nn.Buffer(torch.linspace(-CONTEXT, 1 + CONTEXT, _BINS), persistent=False)
        self.project = nn.Sequential(nn.LayerNorm(options.width), nn.Linear(options.width, _WIDTH))
        self.conv = TimeConv(_WIDTH, _WIDTH)
        self.out = nn.Sequential(
            nn.ReLU(), nn.Linear(_BINS * _WIDTH, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, classes + 4)
        )

    def forward(self, values: Tensor, rows: Tensor, spans: Tensor, noise: Tensor | float = 0.0) -> Reading:
        """values [B, T, W] from `project`, rows [B], spans [B, N, K, 2], noise [K, bins, W]"""
        read = sample(values, spans[..., :1] + self.bins * length(spans), rows) + noise
        out = self.out(self.conv(read.flatten(0, 2)).flatten(1)).view(*spans.shape[:3], -1)
        return Reading(out[..., :-3], out[..., -3], out[..., -2:] / 4)

    def loss(self, latent: Tensor, rows: Tensor, proposals: Proposals) -> Tensor:
        logits, overlap, offsets = self(self.project(latent), rows, proposals.spans[:, :, None])
        losses = F.cross_entropy(logits[:, :, 0].transpose(1, 2), proposals.classes, reduction="none")
        losses = losses + F.binary_cross_entropy_with_logits(overlap[:, :, 0], proposals.overlaps, reduction="none")
        loss = (losses * proposals.weights).mean()
        if not self.regresses:
            return loss
        rough = proposals.rough
        errors = F.smooth_l1_loss(offsets[:, : rough.spans.shape[1], 0], rough.wanted, reduction="none", beta=0.05)
        return loss + 5 * (errors.mean(dim=2) * rough.real).sum() / rough.real.sum().clamp(min=1)
