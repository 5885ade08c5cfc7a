"""BMN's targets and losses (Lin et al. 2019). T counts cells, and L the durations of a map.

Each target has a weight: that of the segment which claims it, 1 on the background and 0 off the video.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from plr_train.spans import Truth, iou

# A window of three cells covers over half of each cell that is centred this near to its own centre.
_BOUNDARY_CELLS = 1.5
_MATCH, _HIGH, _LOW = 0.9, 0.7, 0.3
_REGRESSION_WEIGHT = 5.0


class MapTargets(NamedTuple):
    overlaps: Tensor  # [B, L, T], the best tIoU
    positive: Tensor
    weights: Tensor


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
def map_targets(spans: Tensor, inside: Tensor, truth: Truth, cell_rows: int) -> MapTargets:
    """Each of the spans [B, L, T, 2] is claimed by the segment that it overlaps most."""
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
    return MapTargets(overlaps, positive, claimed * inside)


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


def boundary_loss(logits: Tensor, edges: Tensor, mask: Tensor, truth: Truth, cell_rows: int) -> Tensor:
    columns = logits, *boundary_targets(edges, mask, truth, cell_rows)
    starts, ends = (balanced_loss(*(column[..., side] for column in columns)) for side in range(2))
    return starts + ends


def map_loss(logits: Tensor, spans: Tensor, inside: Tensor, truth: Truth, cell_rows: int) -> Tensor:
    overlaps, positive, weights = map_targets(spans, inside, truth, cell_rows)
    match, overlap = logits.unbind(dim=1)
    regression = regression_loss(overlap.sigmoid(), overlaps, weights)
    return balanced_loss(match, positive, weights) + _REGRESSION_WEIGHT * regression
