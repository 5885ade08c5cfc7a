"""BMN's boundary heads, confidence maps and proposals (Lin et al. 2019).

Here T counts cells. A map [B, L, T] has a value for each span of 1 to L cells, by its first cell.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.detectors.bmn_losses import boundary_loss, map_loss
from plr_train.detectors.bmn_matching import BoundaryMatching
from plr_train.detectors.cells import cell_rows, context_cells, pool
from plr_train.detectors.encoder import grouped_conv
from plr_train.options import Options
from plr_train.spans import Truth

# A boundary fades out within 2% of the bar. A sharp cut would let rounding give each runtime other candidates.
_FADE = 50.0


class Maps(NamedTuple):
    boundaries: Tensor  # [B, T, 2], the logits that an action starts, and ends, with each cell
    edges: Tensor  # [B, T, 2], where each cell starts and ends, in rows
    mask: Tensor  # [B, T, 1]
    logits: Tensor  # [B, 2, L, T]: of a near-perfect match, and of the tIoU
    spans: Tensor  # [B, L, T, 2]
    inside: Tensor  # [B, L, T], 0 where a span runs off the video


class Bmn(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.cell_rows = options, cell_rows(options)
        width, (sampled, collapsed, hidden) = options.width, options.map_widths
        self.heads = nn.ModuleList(nn.Sequential(grouped_conv(width, width), nn.Linear(width, 1)) for _ in range(2))
        self.reduce = grouped_conv(width, sampled, groups=1)
        self.matching = BoundaryMatching(sampled, collapsed, options.durations, options.bins)
        tower = [nn.Conv2d(collapsed, hidden, 1), *(nn.Conv2d(hidden, hidden, 3, padding=1) for _ in range(2))]
        for layer in tower:
            nn.init.kaiming_normal_(layer.weight)
        self.tower, self.out = nn.ModuleList(tower), nn.Conv2d(hidden, 2, 1)

    def maps(self, latent: Tensor, mask: Tensor) -> Maps:
        """Whatever lies beside the latent, beyond its width, is for the refiner."""
        rows = mask.sum(dim=1, keepdim=True)
        x, mask = pool(latent[..., : self.options.width], mask, self.cell_rows)
        firsts = torch.arange(mask.shape[1], device=x.device)[:, None]
        edges = torch.minimum(torch.cat([firsts, firsts + 1], dim=1).float() * self.cell_rows, rows) - 0.5
        inside, ends = self._at_last_cell(mask[..., 0]), self._at_last_cell(edges[..., 1])
        spans = torch.stack([edges[:, None, :, 0].expand_as(ends), ends], dim=3)

        y = self.matching(self.reduce(x) * mask).relu_()
        for layer in self.tower[:-1]:
            y = layer(y).relu_() * inside[:, None]
        logits = self.out(self.tower[-1](y).relu_())
        return Maps(torch.cat([head(x) for head in self.heads], dim=2), edges, mask, logits, spans, inside)

    def forward(self, latent: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-> spans [B, P, 2], scores [B, P, 1] and first rows [B, P]. Only spans between two candidates score."""
        maps = self.maps(latent, mask)
        chances = candidates(maps.boundaries.sigmoid() * maps.mask, context_cells(self.options))
        confidence = maps.logits.sigmoid()
        scores = chances[:, None, :, 0] * self._at_last_cell(chances[..., 1]) * confidence[:, 0] * confidence[:, 1]
        spans = maps.spans.flatten(1, 2)
        return spans, scores.flatten(1)[..., None], spans[..., 0] + 0.5

    def loss(self, latent: Tensor, mask: Tensor, truth: Truth) -> Tensor:
        maps = self.maps(latent, mask)
        on_edges = boundary_loss(maps.boundaries, maps.edges, maps.mask, truth, self.cell_rows)
        return on_edges + map_loss(maps.logits, maps.spans, maps.inside, truth, self.cell_rows)

    def _at_last_cell(self, values: Tensor) -> Tensor:
        """[B, T] -> the map [B, L, T] of each span's last cell, 0 beyond the end"""
        durations = self.options.durations
        steps = torch.arange(durations, device=values.device)[:, None]
        return F.pad(values, (0, durations))[:, steps + torch.arange(values.shape[1], device=values.device)]


def candidates(chances: Tensor, radius: int) -> Tensor:
    """Keep the chances [B, T, 2] that are peaks, or above half of the highest within `radius` cells."""
    lanes = chances.transpose(1, 2)
    beside, around = (F.max_pool1d(lanes, 2 * reach + 1, 1, reach) for reach in (1, radius))
    short = (torch.minimum(beside, around / 2) - lanes).relu()
    return (lanes - _FADE * short).relu().transpose(1, 2)
