"""BMN's boundary-matching layer: a sequence of cells -> a feature for every span of them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CONTEXT = 0.5
_POINTS_A_BIN = 3
# Neighbouring bins read a narrow band of cells, so each few get a shorter kernel of their own.
_BINS_A_BAND = 8


def sampling_weights(durations: int, bins: int) -> tuple[Tensor, Tensor]:
    """How each bin of a span of 1 to `durations` cells reads the cells around it.

    -> weights [durations, bins, O], and offsets [O] from the span's first cell
    """
    points = bins * _POINTS_A_BIN
    shares = (torch.arange(points) + 0.5) / points * (1 + 2 * _CONTEXT) - _CONTEXT
    # A span begins half a cell before the centre of its first cell.
    at = torch.arange(1, durations + 1)[:, None] * shares - 0.5
    offsets = torch.arange(math.floor(at.min()), math.ceil(at.max()) + 1)
    weights = (1 - (at[..., None] - offsets).abs()).clamp(min=0)
    return weights.view(durations, bins, _POINTS_A_BIN, -1).mean(dim=2), offsets


class _Band(nn.Module):
    """The sum of a few bins, for every span."""

    def __init__(self, weights: Tensor, offsets: Tensor) -> None:
        super().__init__()
        used = offsets[weights.sum(dim=(0, 1)) > 0]
        first, last = min(int(used.min()), 0), max(int(used.max()), 0)
        self.padding = -first, last
        self.kernel = nn.Buffer(weights[:, :, None, (offsets >= first) & (offsets <= last)], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """[B, W, T, bins] -> [B, durations, W, T]"""
        return F.conv2d(F.pad(x, (0, 0, *self.padding)).permute(0, 3, 1, 2), self.kernel)


class BoundaryMatching(nn.Module):
    """Samples each span and its context into bins, and collapses the bins with one linear layer.

    Both steps are linear, so the layer goes first: once for each cell, not once for each span. Sampling is the
    same at every start, so it is a convolution. Neither the samples nor a matrix tied to one length is ever held.
    """

    def __init__(self, inputs: int, outputs: int, durations: int, bins: int) -> None:
        super().__init__()
        self.outputs, self.bins = outputs, bins
        self.collapse = nn.Linear(inputs, outputs * bins, bias=False)
        nn.init.normal_(self.collapse.weight, std=(2 / (inputs * bins)) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        weights, offsets = sampling_weights(durations, bins)
        self.bands = nn.ModuleList(_Band(part, offsets) for part in weights.split(_BINS_A_BAND, dim=1))

    def forward(self, x: Tensor) -> Tensor:
        """[B, T, inputs], zero off the video -> [B, outputs, durations, T], by each span's first cell"""
        by_bin = self.collapse(x).view(x.shape[0], -1, self.outputs, self.bins).transpose(1, 2)
        first, *others = (band(part) for band, part in zip(self.bands, by_bin.split(_BINS_A_BAND, dim=3), strict=True))
        return sum(others, first).transpose(1, 2).contiguous() + self.bias[:, None, None]
