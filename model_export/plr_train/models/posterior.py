"""Evidence, the caller's edges and a class's usual length -> where the two edges are, and how surely."""

import torch
from torch import Tensor

from plr_train.models.spans import sample
from plr_train.models.windows import BINS, REACH, to_bin

_STEPS = 41
# The prior gives this chance that the caller's edges are nearly right, within this share of the tolerance.
# That is what leaves good labels alone until the evidence against them is strong.
_GOOD_CHANCE, _GOOD_SHARE = 0.1, 0.15
# A move of less than this many standard deviations is not made; from twice that, it is made in full.
_DEAD_ZONE = 0.25
# Refining keeps at least this share of a span's length.
SHORTEST = 0.2


def _prior(start: Tensor, end: Tensor, ratio: Tensor, tolerance: Tensor) -> Tensor:
    """The log of the prior on pairs of moves [steps, steps]; `ratio` is new length / old length."""
    squared = (start**2 + end**2) / tolerance**2
    # Errors scale with the true length: two Gaussians give ratio^-2, and no preferred scale one more.
    rough = (-squared / ratio**2 / 2 - 3 * ratio.log()).flatten().softmax(dim=0)
    good = (-squared / _GOOD_SHARE**2 / 2).flatten().softmax(dim=0)
    return ((1 - _GOOD_CHANCE) * rough + _GOOD_CHANCE * good + 1e-30).log().view(_STEPS, _STEPS)


def unusualness(surprise: Tensor, spread: Tensor) -> Tensor:
    """Minus the log-density of Student's t with 4 degrees of freedom: an odd length is a hint, never a verdict."""
    return 2.5 * (1 + (surprise / (2 * spread)) ** 2).log()


def locate(likelihood: Tensor, surprise: Tensor, spread: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """-> each edge's posterior median and the root mean square around it, both [M, 2], in lengths

    likelihood [M, 2, bins]; surprise [M], the log of the span's length over its class's usual one;
    spread [M], how much that log varies in the class; tolerance [1], above 0
    """
    steps = torch.linspace(-1, 1, _STEPS, device=likelihood.device)
    reach = (4 * tolerance).clamp(max=REACH)
    moves = steps * reach
    hats = sample(torch.eye(BINS, device=moves.device)[None], to_bin(moves)[None], torch.full_like(reach, BINS))
    curves = likelihood @ hats[0].T

    start, end = moves[:, None], moves[None, :]
    ratio = (1 + end - start).clamp(min=SHORTEST)
    unusual = unusualness(surprise[:, None, None] + ratio.log(), spread[:, None, None])
    joint = curves[:, 0, :, None] + curves[:, 1, None, :] + _prior(start, end, ratio, tolerance) - unusual
    joint = joint.flatten(1).softmax(dim=1).view(-1, _STEPS, _STEPS)
    marginal = torch.stack([joint.sum(dim=2), joint.sum(dim=1)], dim=1)

    # The median gives the least absolute error, which is what tIoU counts. The floor keeps it from
    # jumping across an empty stretch between two peaks.
    marginal = (marginal + 1e-4) / (1 + 1e-4 * _STEPS)
    steps_below = ((0.5 - marginal.cumsum(dim=2)) / marginal + 1).clamp(0, 1).sum(dim=2)
    step = 2 * reach / (_STEPS - 1)
    median = (steps_below - _STEPS / 2) * step
    std = ((marginal * (moves - median[..., None]) ** 2).sum(dim=2) + step**2 / 12).sqrt()
    return median * (median.abs() / (_DEAD_ZONE * std) - 1).clamp(0, 1), std
