"""Differentiable maths on spans [..., 2], and reading sequences at fractional rows."""

from typing import NamedTuple

import torch
from torch import Tensor


class Truth(NamedTuple):
    """Labelled segments of a batch, padded to at least one a video."""

    spans: Tensor  # [B, G, 2]
    labels: Tensor  # [B, G]
    real: Tensor  # [B, G], False on padding
    # [B, G], multiplies the loss. 1 for a given label; 0 for a doubtful one, which is neither action nor background.
    weights: Tensor


def length(spans: Tensor) -> Tensor:
    """[..., 2] -> [..., 1]"""
    return spans[..., 1:] - spans[..., :1]


def widened(spans: Tensor, share: Tensor | float) -> Tensor:
    """By this share of their length on each side."""
    margin = share * length(spans)
    return torch.cat([spans[..., :1] - margin, spans[..., 1:] + margin], dim=-1)


def hull(*spans: Tensor) -> Tensor:
    """Several [B, N, K, 2] -> [B, N, 2], which covers them all"""
    edges = torch.cat(spans, dim=2).flatten(2)
    return torch.stack([edges.amin(dim=2), edges.amax(dim=2)], dim=2)


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared = (torch.minimum(a[..., 1], b[..., 1]) - torch.maximum(a[..., 0], b[..., 0])).clamp(min=0)
    return shared / ((length(a) + length(b))[..., 0] - shared).clamp(min=1e-6)


def diou_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Distance-IoU loss for each span (Zheng et al. 2020)."""
    hull = torch.maximum(predicted[..., 1], target[..., 1]) - torch.minimum(predicted[..., 0], target[..., 0])
    centre_gap = (predicted - target).mean(dim=-1)
    return 1 - iou(predicted, target) + (centre_gap / hull.clamp(min=1e-6)) ** 2


def sample(values: Tensor, at: Tensor, rows: Tensor, lane: Tensor | None = None) -> Tensor:
    """Interpolate linearly; beyond a sequence's ends, its first or last row is repeated.

    values [B, T, W], at [B, ...], rows [B] (each sequence's real length) -> [B, ..., W].
    With `lane`, which broadcasts against `at`, values are [B, T, lanes, W] and one lane is read.
    """
    each_video = (-1,) + (1,) * (at.dim() - 1)
    last = (rows - 1).view(each_video)
    at = torch.minimum(at.clamp(min=0), last)
    below = at.floor()
    firsts = torch.arange(values.shape[0], device=at.device).view(each_video) * values.shape[1]
    flat = values.reshape(-1, values.shape[-1])

    def take(row: Tensor) -> Tensor:
        index = row.long() + firsts
        if lane is not None:
            index = index * values.shape[2] + lane
        return flat.index_select(0, index.flatten()).view(*at.shape, flat.shape[1])

    low = take(below)
    return low + (take(torch.minimum(below + 1, last)) - low) * (at - below)[..., None]


def read_inside(values: Tensor, spans: Tensor, rows: Tensor) -> Tensor:
    """Ten even samples of each span: values [B, T, W], spans [B, N, 2] -> [B, N, 10, W]"""
    return sample(values, spans[..., :1] + torch.linspace(0.05, 0.95, 10, device=spans.device) * length(spans), rows)
