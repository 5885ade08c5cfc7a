"""PLSR's region head: what a span holds, read from the detector's latent at a fixed number of bins.

It trains on labelled segments made rough, and on spans thrown at random.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.core.segments import RIGHT_TIOU
from plr_train.layers import TimeConv
from plr_train.options import Options
from plr_train.spans import Truth, iou, length, sample

_BINS, _WIDTH, _HIDDEN = 16, 32, 128
NOISE_SHAPE = (_BINS, _WIDTH)
# The paper widens a span by half its length; we read that as a quarter on each side.
CONTEXT = 0.25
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


class Reading(NamedTuple):
    logits: Tensor  # [B, N, K, C + 1], the background last
    overlap: Tensor  # [B, N, K], the logit of the best tIoU with any true segment
    offsets: Tensor  # [B, N, K, 2], in lengths; trained only for the paper's form


class RegionHead(nn.Module):
    def __init__(self, classes: int, options: Options) -> None:
        super().__init__()
        self.classes, self.regresses = classes, options.refiner == "paper"
        self.bins = nn.Buffer(torch.linspace(-CONTEXT, 1 + CONTEXT, _BINS), persistent=False)
        self.project = nn.Sequential(nn.LayerNorm(options.width), nn.Linear(options.width, _WIDTH))
        self.conv = TimeConv(_WIDTH, _WIDTH)
        self.out = nn.Sequential(
            nn.ReLU(), nn.Linear(_BINS * _WIDTH, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, classes + 4)
        )

    def forward(self, values: Tensor, rows: Tensor, spans: Tensor, noise: Tensor | float = 0.0) -> Reading:
        """values [B, T, W] from `project`, rows [B], spans [B, N, K, 2], noise [K, bins, W]"""
        read = sample(values, spans[..., :1] + self.bins * length(spans), rows) + noise
        out = self.out(self.conv(read.flatten(0, 2)).flatten(1)).view(*spans.shape[:3], -1)
        return Reading(out[..., :-3], out[..., -3], out[..., -2:] / 4)

    def loss(self, latent: Tensor, rows: Tensor, proposals: Proposals) -> Tensor:
        logits, overlap, offsets = self(self.project(latent), rows, proposals.spans[:, :, None])
        losses = F.cross_entropy(logits[:, :, 0].transpose(1, 2), proposals.classes, reduction="none")
        losses = losses + F.binary_cross_entropy_with_logits(overlap[:, :, 0], proposals.overlaps, reduction="none")
        loss = (losses * proposals.weights).mean()
        if not self.regresses:
            return loss
        rough = proposals.rough
        errors = F.smooth_l1_loss(offsets[:, : rough.spans.shape[1], 0], rough.wanted, reduction="none", beta=0.05)
        return loss + 5 * (errors.mean(dim=2) * rough.real).sum() / rough.real.sum().clamp(min=1)
