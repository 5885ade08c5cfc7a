"""BMN's boundary heads, confidence maps and proposals (Lin et al. 2019).

Its unit of time is a cell of one or more rows, sized so that its map holds the segments being learnt. Here T counts
cells. A map [B, L, T] has a value for each span of 1 to L cells, by its first cell.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.engine.manifest import Decoding, Windowing
from plr_train.data.dataset import Dataset
from plr_train.data.video import segment_lengths
from plr_train.detectors.base import Detector
from plr_train.detectors.bmn_losses import boundary_loss, map_loss
from plr_train.detectors.bmn_matching import BoundaryMatching
from plr_train.detectors.encoder import grouped_conv
from plr_train.options import Options
from plr_train.spans import Truth

# A boundary fades out within 2% of the bar. A sharp cut would let rounding give each runtime other candidates.
_FADE = 50.0
# The share of segments that the map holds. The rest are found shortened: covering them would coarsen all the others.
_COVERED = 0.98
# A long video is read in parts of this many cells.
_PART_CELLS = 512
# What the convolutions and the interpolation see beyond a span's context, rounded up.
_SLACK_CELLS = 8


class Maps(NamedTuple):
    boundaries: Tensor  # [B, T, 2], the logits that an action starts, and ends, with each cell
    edges: Tensor  # [B, T, 2], where each cell starts and ends, in rows
    mask: Tensor  # [B, T, 1]
    logits: Tensor  # [B, 2, L, T]: of a near-perfect match, and of the tIoU
    spans: Tensor  # [B, L, T, 2]
    inside: Tensor  # [B, L, T], 0 where a span runs off the video


class Bmn(Detector):
    faster_precisions = ("float16",)

    def __init__(self, _classes: int, options: Options, *_: object) -> None:
        super().__init__()
        assert options.cell_rows
        self.options, self.cell_rows = options, options.cell_rows
        width, (sampled, collapsed, hidden) = options.width, options.map_widths
        self.heads = nn.ModuleList(nn.Sequential(grouped_conv(width, width), nn.Linear(width, 1)) for _ in range(2))
        self.reduce = grouped_conv(width, sampled, groups=1)
        self.matching = BoundaryMatching(sampled, collapsed, options.durations, options.bins)
        tower = [nn.Conv2d(collapsed, hidden, 1), *(nn.Conv2d(hidden, hidden, 3, padding=1) for _ in range(2))]
        for layer in tower:
            nn.init.kaiming_normal_(layer.weight)
        self.tower, self.out = nn.ModuleList(tower), nn.Conv2d(hidden, 2, 1)

    @staticmethod
    def settle_options(options: Options, dataset: Dataset) -> Options:
        # Training never shows a segment longer than a crop.
        lengths = segment_lengths(dataset.videos, options.resize_rows)
        longest = min(float(np.quantile(lengths, _COVERED)), options.crop_rows)
        cell_rows = options.cell_rows or max(1, math.ceil(longest / options.durations))
        return options.model_copy(update={"cell_rows": cell_rows})

    @staticmethod
    def decoding(options: Options) -> Decoding:
        """The parts begin on a cell and overlap by all that a score depends on, so they change no result."""
        assert options.cell_rows
        size, margin = options.cell_rows, _context_cells(options) + _SLACK_CELLS
        windowing = Windowing(rows=_PART_CELLS * size, before=margin * size, after=(options.durations + margin) * size)
        return options.decoding.model_copy(update={"classless": True, "windowing": windowing})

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
        chances = candidates(maps.boundaries.sigmoid() * maps.mask, _context_cells(self.options))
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


def pool(x: Tensor, mask: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The mean of each cell's real rows, and the cells' mask. The last cell may be part full."""
    if size == 1:
        return x * mask, mask
    both = F.pad(torch.cat([x * mask, mask], dim=2), (0, 0, 0, size - 1))
    means = F.avg_pool1d(both.transpose(1, 2), size).transpose(1, 2)
    return means[..., :-1] / means[..., -1:].clamp(min=1 / size), mask[:, ::size]


def _context_cells(options: Options) -> int:
    """The longest span's context on one side."""
    return math.ceil(options.durations / 2)
