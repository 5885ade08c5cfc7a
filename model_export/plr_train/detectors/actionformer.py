"""ActionFormer's pyramid, heads, targets and losses (Zhang et al. 2022)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.engine.manifest import CHUNK_ROWS, Decoding, Windowing
from plr_train.detectors.base import Detector
from plr_train.layers import ConvStack, TimeConv, TransformerBlock, unpadded
from plr_train.options import Options
from plr_train.spans import Truth, diou_loss

_CLASS_PRIOR = 0.01
_CENTRE_RADIUS_STRIDES = 1.5
_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2.0


class Points(NamedTuple):
    """Every pyramid level, end to end."""

    logits: Tensor  # [B, P, C]
    spans: Tensor  # [B, P, 2]
    mask: Tensor  # [B, P, 1]
    rows: Tensor  # [P]
    strides: Tensor  # [P]


class ActionFormer(Detector):
    faster_precisions = ("float16", "int8")

    def __init__(self, classes: int, options: Options, *_: object) -> None:
        super().__init__()
        width, self.options = options.width, options
        self.blocks = nn.ModuleList(
            TransformerBlock(width, options.heads, window, halve=True) for window in options.windows[1:]
        )
        self.neck = nn.ModuleList(nn.LayerNorm(width) for _ in options.windows)
        self.class_tower, self.class_out = ConvStack(width, width), TimeConv(width, classes)
        self.span_tower, self.span_out = ConvStack(width, width), TimeConv(width, 2)
        self.level_scales = nn.Parameter(torch.ones(len(options.windows)))
        self.mean_positives = nn.Buffer(torch.tensor(options.initial_positives))
        nn.init.constant_(self.class_out.get_parameter("conv.bias"), math.log(_CLASS_PRIOR / (1 - _CLASS_PRIOR)))
        # A distance that starts below zero at every point would get no gradient through the ReLU.
        nn.init.ones_(self.span_out.get_parameter("conv.bias"))

    @staticmethod
    def decoding(options: Options) -> Decoding:
        """The parts begin on a point of every level, and overlap by all that a point sees."""
        stride = 2 ** (len(options.windows) - 1)
        # The blocks' reach doubles with each level, and the heads add three points.
        reach = (2 * (max(options.windows) // 2 + 2) + 3) * stride
        windowing = Windowing(rows=math.lcm(CHUNK_ROWS, stride), before=reach, after=reach)
        return options.decoding.model_copy(update={"windowing": windowing})

    def points(self, latent: Tensor, mask: Tensor) -> Points:
        values, masks, rows, levels = [], [], [], []
        x = latent
        for level, norm in enumerate(self.neck):
            if level:
                x, mask = self.blocks[level - 1](x, mask)
            # A masked row after each level lets the heads run once without mixing levels.
            values.append(F.pad(norm(x) * mask, (0, 0, 0, 1)))
            masks.append(F.pad(mask, (0, 0, 0, 1)))
            index = torch.arange(mask.shape[1] + 1, device=x.device)
            rows.append(index * 2**level)
            levels.append(torch.full_like(index, level))
        x, mask = torch.cat(values, dim=1), torch.cat(masks, dim=1)
        row, level_of = torch.cat(rows).float(), torch.cat(levels)
        stride = 2.0 ** level_of.float()

        reach = F.relu(self.span_out(self.span_tower(x, mask)) * self.level_scales[level_of][:, None])
        spans = torch.stack([row - reach[..., 0] * stride, row + reach[..., 1] * stride], dim=2)
        return Points(self.class_out(self.class_tower(x, mask)), spans, mask, row, stride)

    def forward(self, latent: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-> spans [B, P, 2], scores [B, P, C] and each point's row [B, P]. Points off the video score 0.

        Whatever lies beside the latent, beyond its width, is for the refiner.
        """
        points = self.points(latent[..., : self.options.width], mask)
        # At a fixed length the rows alone would be a constant, whose copy to the output a CUDA graph cannot record.
        return points.spans, points.logits.sigmoid() * points.mask, points.rows + 0 * points.mask[..., 0]

    def loss(self, latent: Tensor, mask: Tensor, truth: Truth) -> Tensor:
        parts = [
            self._summed_loss(latent[part], mask[part], Truth._make(column[part[0]] for column in truth))
            for part in unpadded(mask, self.options.width)
        ]
        loss, positives = torch.stack(parts).sum(dim=0)
        self.mean_positives.lerp_(positives.detach().clamp(min=1), 0.1)
        return loss / self.mean_positives.clone()

    def _summed_loss(self, latent: Tensor, mask: Tensor, truth: Truth) -> Tensor:
        """-> [2]: the loss, and the number of positive points"""
        points = self.points(latent, mask)
        classes = points.logits.shape[2]
        class_targets, span_targets, weights = assign_targets(points, truth, classes)
        positive = class_targets.amax(dim=2)

        smoothing = self.options.label_smoothing
        smoothed = class_targets * (1 - smoothing) + smoothing / (classes + 1)
        class_loss = (focal_loss(points.logits, smoothed) * weights).sum()
        span_loss = (diou_loss(points.spans, span_targets) * positive * weights[..., 0]).sum()
        return torch.stack([class_loss + self.options.regression_weight * span_loss, positive.sum()])


@torch.no_grad()
def assign_targets(points: Points, truth: Truth, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Centre sampling -> multi-hot classes [B, P, C], spans [B, P, 2] where a class is set, and weights [B, P, 1]"""
    row, stride = points.rows[:, None], points.strides[:, None]
    start, end = truth.spans[:, None, :, 0], truth.spans[:, None, :, 1]
    inside, sure = (row > start) & (row < end) & truth.real[:, None], truth.weights[:, None] > 0
    central = inside & ((row - (start + end) / 2).abs() < _CENTRE_RADIUS_STRIDES * stride)
    # A level takes the actions whose further end is 2 to 4 strides away; the outer levels are open-ended.
    further = torch.maximum(row - start, end - row)
    in_range = ((further >= 2 * stride) | (stride == 1)) & ((further <= 4 * stride) | (stride == stride.max()))
    eligible = central & in_range & sure & (points.mask > 0)

    lengths = torch.where(eligible, end - start, math.inf)
    shortest, which = lengths.min(dim=2, keepdim=True)
    winners = eligible & (lengths <= shortest + 1e-3)
    class_targets = (winners.float() @ F.one_hot(truth.labels, classes).float()).clamp(max=1)
    background = ~(inside & ~sure).any(dim=2, keepdim=True)
    weights = torch.where(shortest < math.inf, truth.weights[..., None].gather(1, which), background)
    return class_targets, truth.spans.gather(1, which.expand(-1, -1, 2)), weights * points.mask


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Sigmoid focal loss for each element (Lin et al. 2017)."""
    chance = logits.sigmoid()
    miss = chance + targets * (1 - 2 * chance)
    balance = (1 - _FOCAL_ALPHA) + targets * (2 * _FOCAL_ALPHA - 1)
    return balance * miss**_FOCAL_GAMMA * F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
