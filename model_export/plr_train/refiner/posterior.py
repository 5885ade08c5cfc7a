"""Evidence, the caller's edges and a class's usual length -> where the two edges are, and how surely."""

import math

import torch
from torch import Tensor

from plr_train.layers import MASKED
from plr_train.refiner.evidence import BINS, REACH, to_bin
from plr_train.spans import length, sample

_STEPS = 45
# How far an edge may move: in tolerances, and at most in lengths.
_RANGE, _FURTHEST = 7.0, 1.4
# The prior gives this chance that the caller's edges are nearly right, within this share of the tolerance.
# That is what leaves good labels alone until the evidence against them is strong.
_GOOD_CHANCE, _GOOD_SHARE = 0.1, 0.15
# A move of less than this many standard deviations is not made; from twice that, it is made in full.
_DEAD_ZONE = 0.25
# Refining keeps at least this share of a span's length.
SHORTEST = 0.2


def _prior(start: Tensor, end: Tensor, ratio: Tensor, widths: Tensor, tolerance: Tensor) -> Tensor:
    """The log of the prior on pairs of moves [steps, steps]; `ratio` is new length / old length."""
    squared, area = (start**2 + end**2) / tolerance**2, widths.log()[:, None] + widths.log()
    # Errors scale with the true length: two Gaussians give ratio^-2, and no preferred scale one more.
    rough = (area - squared / ratio**2 / 2 - 3 * ratio.log()).flatten().softmax(dim=0)
    good = (area - squared / _GOOD_SHARE**2 / 2).flatten().softmax(dim=0)
    return ((1 - _GOOD_CHANCE) * rough + _GOOD_CHANCE * good + 1e-30).log().view(_STEPS, _STEPS)


def unusualness(surprise: Tensor, spread: Tensor) -> Tensor:
    """Minus the log-density of Student's t with 4 degrees of freedom: an odd length is a hint, never a verdict."""
    return 2.5 * (1 + (surprise / (2 * spread)) ** 2).log()


def likely_growth(surprise: Tensor, spread: Tensor, tolerance: Tensor) -> Tensor:
    """How much a span that is short for its class probably lacks at each end, in lengths."""
    doubt = 2 * tolerance**2
    return ((-surprise * doubt / (doubt + spread**2)).exp().clamp(1, 3) - 1) / 2


def locate(
    likelihood: Tensor, centres: Tensor, surprise: Tensor, spread: Tensor, free: Tensor, tolerance: Tensor
) -> tuple[Tensor, Tensor]:
    """-> each edge's posterior median and the root mean square around it, both [M, 2], in lengths

    likelihood [M, 2, bins], of the windows of a span whose edges lie `centres` [M, 2] from the caller's;
    surprise [M], the log of the span's length over its class's usual one; spread [M], how much that log
    varies in the class; free [M], 0 to keep within the windows; tolerance [1], above 0
    """
    # Cells are finest around the caller's edge.
    steps = torch.linspace(-2.5, 2.5, _STEPS + 1, device=likelihood.device)
    bounds = (steps.exp() - (-steps).exp()) / (2 * math.sinh(2.5)) * (_RANGE * tolerance).clamp(max=_FURTHEST)
    moves, widths = (bounds[1:] + bounds[:-1]) / 2, bounds[1:] - bounds[:-1]
    at = to_bin((moves - centres[..., None]) / (1 + length(centres))[..., None]).flatten(0, 1)
    curves = sample(likelihood.reshape(-1, BINS, 1), at, torch.full_like(at[:, 0], BINS)).view(-1, 2, _STEPS)
    curves = curves + MASKED * (1 - free)[:, None, None] * (moves.abs() > REACH)

    start, end = moves[:, None], moves[None, :]
    ratio = (1 + end - start).clamp(min=SHORTEST)
    unusual = unusualness(surprise[:, None, None] + ratio.log(), spread[:, None, None])
    joint = curves[:, 0, :, None] + curves[:, 1, None, :] + _prior(start, end, ratio, widths, tolerance) - unusual
    joint = joint.flatten(1).softmax(dim=1).view(-1, _STEPS, _STEPS)
    marginal = torch.stack([joint.sum(dim=2), joint.sum(dim=1)], dim=1)

    # The median gives the least absolute error, which is what tIoU counts. The floor keeps it from
    # jumping across an empty stretch between two peaks.
    marginal = (marginal + 3e-5) / (1 + 3e-5 * _STEPS)
    share_below = ((0.5 - marginal.cumsum(dim=2)) / marginal + 1).clamp(0, 1)
    median = bounds[:1] + (share_below * widths).sum(dim=2)
    std = (marginal * ((moves - median[..., None]) ** 2 + widths**2 / 12)).sum(dim=2).sqrt()
    return median * (median.abs() / (_DEAD_ZONE * std) - 1).clamp(0, 1), std
