"""Evidence on where an edge lies: a log-likelihood for each bin of a window around it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.models.layers import TimeConv
from plr_train.models.spans import length, sample

EDGE_BINS = 41
# How far a window reaches each way, as a share of the span's length.
REACH = 0.6
_HIDDEN = 32


class RowEvidence(NamedTuple):
    values: Tensor  # [B, T, W]
    logits: Tensor  # [B, T, C + 1], the background last
    by_class: Tensor  # [B, T, C, 5]
    rows: Tensor  # [B]


def to_bin(offset: Tensor) -> Tensor:
    """An offset from a window's centre, in lengths -> its fractional bin."""
    return (offset / REACH + 1) * ((EDGE_BINS - 1) / 2)


class EdgeHead(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.offsets = nn.Buffer(torch.linspace(-REACH, REACH, EDGE_BINS), persistent=False)
        self.inside = nn.Buffer(torch.linspace(0.25, 0.75, 8), persistent=False)
        self.row_classes = nn.Linear(width, classes + 1)
        self.row_edges = TimeConv(width, 2 * classes)
        self.first = TimeConv(10, _HIDDEN)
        self.layers = nn.ModuleList(TimeConv(_HIDDEN, _HIDDEN, dilation=gap) for gap in (2, 4, 8))
        self.out = nn.Linear(_HIDDEN, 1)
        nn.init.zeros_(self.out.weight)

    def read_rows(self, values: Tensor, rows: Tensor) -> RowEvidence:
        logits = self.row_classes(values)
        chance = logits.softmax(dim=2)
        own = chance[..., :-1]
        by_class = torch.stack([own, (own + 1e-3).log() / 4, chance[..., -1:].expand_as(own)], dim=3)
        edges = self.row_edges(values).reshape(*own.shape, 2)
        return RowEvidence(values, logits, torch.cat([by_class, edges], dim=3), rows)

    def forward(self, evidence: RowEvidence, spans: Tensor, labels: Tensor, noise: Tensor) -> Tensor:
        """spans [B, N, K, 2], labels [B, N], noise [K, bins, W] -> log-likelihood [B, N, K, 2, bins]"""
        values, _, by_class, rows = evidence
        # The end's window is read backwards, so that one stack serves both: outside first, then inside.
        inward = spans.new_tensor([1.0, -1.0])[:, None]
        at = spans[..., None] + self.offsets * inward * length(spans)[..., None]
        read = F.normalize(sample(values, at, rows) + noise[:, None], dim=-1)
        inside = sample(values, spans[..., :1] + self.inside * length(spans), rows).mean(dim=3)
        outside = read[..., :8, :].mean(dim=4)
        in_video = (at > -0.5) & (at < rows.view(-1, 1, 1, 1, 1) - 0.5)
        cues = [
            (read @ F.normalize(inside, dim=-1)[:, :, :, None, :, None])[..., 0],
            (read @ F.normalize(outside, dim=-1)[..., None])[..., 0],
            F.pad(1 - (read[..., 2:, :] * read[..., :-2, :]).sum(dim=-1), (1, 1)),
            in_video.float(),
            inward.expand_as(at),
        ]
        classed = sample(by_class, at, rows, lane=labels[:, :, None, None, None])
        x = self.first(torch.cat([classed, torch.stack(cues, dim=-1)], dim=-1).flatten(0, 3))
        for layer in self.layers:
            x = x + layer(F.relu(x))
        start, end = self.out(F.relu(x)).view_as(at).unbind(dim=3)
        return torch.stack([start, end.flip(-1)], dim=3)
