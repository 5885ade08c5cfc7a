"""PLSR's region head: what a span holds, read from a fixed number of bins across it."""

import torch
from torch import Tensor, nn

from plr_train.models.layers import TimeConv
from plr_train.models.spans import length, sample

ROI_BINS = 16
# The paper widens a span by half its length; we read that as a quarter on each side.
_CONTEXT = 0.25
_HIDDEN = 128


class RoiHead(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.bins = nn.Buffer(torch.linspace(-_CONTEXT, 1 + _CONTEXT, ROI_BINS), persistent=False)
        self.conv = TimeConv(width, width // 2)
        self.hidden = nn.Sequential(nn.ReLU(), nn.Linear(ROI_BINS * (width // 2), _HIDDEN), nn.ReLU())
        self.classes = nn.Linear(_HIDDEN, classes + 1)

    def forward(self, values: Tensor, rows: Tensor, spans: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """values [B, T, W], spans [B, N, K, 2], noise [K, bins, W]

        -> logits [B, N, K, C + 1] with the background last, and the hidden layer [B, N, K, H]
        """
        read = sample(values, spans[..., :1] + self.bins * length(spans), rows) + noise[:, :ROI_BINS]
        hidden = self.hidden(self.conv(read.flatten(0, 2)).flatten(1)).view(*spans.shape[:3], _HIDDEN)
        return self.classes(hidden), hidden
