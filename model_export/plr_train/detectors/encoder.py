"""Features -> the full-rate latent that the detector and the refiner share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.layers import ConvStack, TimeConv, TransformerBlock
from plr_train.options import Options

# In standard deviations. Keeps a channel that hardly varied in training from swamping the others.
_CLIP = 10.0


def grouped_conv(inputs: int, outputs: int, groups: int = 4) -> nn.Module:
    """BMN's unit: a kernel-3 convolution and ReLU. It has fewer groups where the widths do not divide."""
    layer = TimeConv(inputs, outputs, groups=math.gcd(groups, inputs, outputs))
    # BMN has no normalisation layers, and torch's default scale would shrink the signal at every step.
    nn.init.kaiming_normal_(layer.conv.weight)
    return nn.Sequential(layer, nn.ReLU())


class _BmnBase(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.first, self.second = grouped_conv(inputs, width), grouped_conv(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        return self.second(self.first(x) * mask)


class Encoder(nn.Module):
    """ActionFormer's embedding and its two full-rate blocks, or BMN's base, behind a fixed normalisation."""

    def __init__(self, feature_width: int, options: Options) -> None:
        super().__init__()
        width = options.width
        self.mean = nn.Buffer(torch.zeros(feature_width))
        self.std = nn.Buffer(torch.ones(feature_width))
        base, blocks = (_BmnBase, 0) if options.detector == "bmn" else (ConvStack, 2)
        self.embedding = base(feature_width, width)
        self.blocks = nn.ModuleList(
            TransformerBlock(width, options.heads, options.windows[0], halve=False) for _ in range(blocks)
        )
        self.position_encoding = options.position_encoding
        self.frequencies = nn.Buffer(1e4 ** (-torch.arange(0, width, 2) / width), persistent=False)

    def normalise(self, features: Tensor) -> Tensor:
        return F.hardtanh((features - self.mean) / self.std, -_CLIP, _CLIP)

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
