"""The spans that PLSR trains on: labelled segments made rough, and spans thrown at random."""

from typing import NamedTuple

import torch
from torch import Tensor

from plr.core.segments import RIGHT_TIOU
from plr_train.spans import Truth, iou, length

_TOLERANCES = (0.05, 0.3)
_TOUCHES = 0.2


class Rough(NamedTuple):
    spans: Tensor  # [B, N, 2]
    wanted: Tensor  # [B, N, 2], the move back to the truth, in the rough span's lengths
    labels: Tensor  # [B, N]
    tolerance: Tensor  # [B, N], the error that each was given
    real: Tensor  # [B, N], False where the video has no segment to draw from


class Proposals(NamedTuple):
    rough: Rough
    spans: Tensor  # [B, 2N, 2]: the rough spans, then the random ones
    classes: Tensor  # [B, 2N], C for the background
    overlaps: Tensor  # [B, 2N]
    weights: Tensor  # [B, 2N], of the segment that each lies on, and 1 on the background


def draw_rough(truth: Truth, count: int) -> Rough:
    sure = truth.real & (truth.weights > 0)
    picks = torch.multinomial(sure + 1e-9, count, replacement=True)
    targets = truth.spans.gather(1, picks[..., None].expand(-1, -1, 2))
    tolerance = torch.empty_like(targets[..., 0]).uniform_(*_TOLERANCES)
    errors = torch.randn_like(targets) * tolerance[..., None]
    # Errors that would leave almost nothing of the span are turned outwards.
    errors = torch.where(length(errors) < -0.7, -errors, errors)
    spans, wanted = targets + errors * length(targets), -errors / (1 + length(errors))
    return Rough(spans, wanted, truth.labels.gather(1, picks), tolerance, sure.gather(1, picks))


def draw_proposals(truth: Truth, rows: Tensor, classes: int, count: int) -> Proposals:
    rough = draw_rough(truth, count)
    centres = torch.rand_like(rough.spans[..., :1]) * rows[:, None, None]
    halves = length(rough.spans) * (0.7 * torch.randn_like(centres)).exp() / 2
    spans = torch.cat([rough.spans, torch.cat([centres - halves, centres + halves], dim=2)], dim=1)
    overlaps = iou(spans[:, :, None], truth.spans[:, None]) * truth.real[:, None]
    # The jitter breaks ties fairly where one stretch carries two labels.
    which = (overlaps + 1e-4 * torch.rand_like(overlaps)).argmax(dim=2)
    best = overlaps.amax(dim=2)
    labels = torch.where(best >= RIGHT_TIOU, truth.labels.gather(1, which), classes)
    return Proposals(rough, spans, labels, best, torch.where(best > _TOUCHES, truth.weights.gather(1, which), 1))
