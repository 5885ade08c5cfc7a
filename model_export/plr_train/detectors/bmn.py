"""BMN's boundary heads, confidence maps, proposals and losses (Lin et al. 2019).

Its unit of time is a cell of one or more rows, sized so that its map holds the segments being learnt. Here T counts
cells. A map [B, L, T] has a value for each span of 1 to L cells, by its first cell. Each target of a loss has a weight:
that of the segment which claims it, 1 on the background and 0 off the video.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.engine.manifest import Decoding, Windowing
from plr_train.data.dataset import Dataset
from plr_train.data.videos import segment_lengths
from plr_train.detectors.base import Detector
from plr_train.layers import grouped_conv
from plr_train.options import Options
from plr_train.spans import Truth, iou

# A boundary fades out within 2% of the bar. A sharp cut would let rounding give each runtime other candidates.
_FADE = 50.0
# The share of segments that the map holds. The rest are found shortened: covering them would coarsen all the others.
_COVERED = 0.98
# A long video is read in parts of this many cells.
_PART_CELLS = 512
# What the convolutions and the interpolation see beyond a span's context, rounded up.
_SLACK_CELLS = 8
_CONTEXT = 0.5
_POINTS_A_BIN = 3
# Neighbouring bins read a narrow band of cells, so each few get a shorter kernel of their own.
_BINS_A_BAND = 8
# A window of three cells covers over half of each cell that is centred this near to its own centre.
_BOUNDARY_CELLS = 1.5
_MATCH, _HIGH, _LOW = 0.9, 0.7, 0.3
_REGRESSION_WEIGHT = 5.0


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
        columns = maps.boundaries, *boundary_targets(maps.edges, maps.mask, truth, self.cell_rows)
        starts, ends = (balanced_loss(*(column[..., side] for column in columns)) for side in range(2))
        overlaps, positive, weights = map_targets(maps.spans, maps.inside, truth, self.cell_rows)
        match, overlap = maps.logits.unbind(dim=1)
        regression = _REGRESSION_WEIGHT * regression_loss(overlap.sigmoid(), overlaps, weights)
        return starts + ends + (balanced_loss(match, positive, weights) + regression)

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


@torch.no_grad()
def boundary_targets(edges: Tensor, mask: Tensor, truth: Truth, cell_rows: int) -> tuple[Tensor, Tensor]:
    """Each cell's start and end [B, T, 2] -> whether a segment starts, or ends, there; and the weights"""
    at, reach = edges[:, :, None], _BOUNDARY_CELLS * cell_rows
    spans, weights, real = truth.spans[:, None], truth.weights[:, None, :, None], truth.real[:, None, :, None]
    claimed = (((at - spans).abs() < reach) * real * weights).amax(dim=2)
    # An action that may be there may start or end anywhere in its span.
    doubted = ((at > spans[..., :1] - reach) & (at < spans[..., 1:] + reach) & real & (weights == 0)).any(dim=2)
    return claimed > 0, torch.where(claimed > 0, claimed, ~doubted) * mask


@torch.no_grad()
def map_targets(spans: Tensor, inside: Tensor, truth: Truth, cell_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """Spans [B, L, T, 2] -> each one's best tIoU, whether it is a match, and the weight of its best segment"""
    columns = []
    for own, segments, real, weights in zip(spans, truth.spans, truth.real, truth.weights, strict=True):
        overlaps, claimed = torch.zeros_like(own[..., 0]), torch.ones_like(own[..., 0])
        nearest = torch.zeros_like(overlaps, dtype=torch.bool)
        # Of two equal segments the weightier comes first, and keeps its claim.
        weights, order = weights[real].sort(descending=True, stable=True)
        segments = segments[real][order]
        for segment, (start, end), weight in zip(segments, segments.tolist(), weights.tolist(), strict=True):
            # Only the spans that begin in a segment, or at most L cells before it, can touch it.
            near = slice(None), slice(max(int(start / cell_rows) - len(own), 0), int(end / cell_rows) + 2)
            overlap = iou(own[near], segment)
            better = overlap > overlaps[near]
            overlaps[near] = torch.maximum(overlap, overlaps[near])
            claimed[near] = torch.where(better, weight, claimed[near])
            if weight > 0:
                nearest[near] |= (own[near] - segment).abs().amax(dim=2) <= cell_rows / 2
        # A segment of few cells may have no match, and would be learnt as background but for its nearest span.
        columns.append((overlaps, (overlaps > _MATCH) | nearest, claimed))
    overlaps, positive, claimed = map(torch.stack, zip(*columns, strict=True))
    return overlaps, positive, claimed * inside


def balanced_loss(logits: Tensor, positive: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy in which the positives count for half, and the negatives for half."""
    counted = weights > 0
    peers = torch.where(positive, (counted & positive).sum(), (counted & ~positive).sum()).clamp(min=1)
    return F.binary_cross_entropy_with_logits(logits, positive.float(), weights / (2 * peers), reduction="sum")


def regression_loss(predicted: Tensor, overlaps: Tensor, weights: Tensor) -> Tensor:
    """Squared error on the high overlaps, and on as many of the middling and of the low ones.

    BMN draws those at random. Weighting each by its chance of being drawn takes the noise out.
    """
    band, counted = (overlaps > _LOW).long() + (overlaps > _HIGH), weights > 0
    counts = torch.bincount(band[counted], minlength=3).clamp(min=1)
    drawn = (counts[2] / counts).clamp(max=1)[band] * counted
    return ((predicted - overlaps) ** 2 * (drawn * weights)).sum() / drawn.sum().clamp(min=1)
