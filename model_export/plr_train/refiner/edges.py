"""The edge model: evidence, the caller's edges and a class's usual length -> where the two edges are, and how surely.

Each fold of the labelled videos has a member, a row network and a cue network that never train on it. The cue networks
therefore learn from row evidence that is as doubtful as on a new video, and the members together have seen every video.
"""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.layers import MASKED
from plr_train.refiner.evidence import BINS, REACH, CueNet, EdgeCues, Evidence, RowNet, to_bin, with_row_net_cues
from plr_train.spans import length, read_inside, sample, widened

_FEATURE_SKETCH_WIDTH, _CLASS_SKETCH_WIDTH = 64, 16
_SHARPNESS = 4.0
_MOVES = 45
# How far an edge may move: in tolerances, and at most in lengths.
_RANGE, _FURTHEST = 7.0, 1.4
# The prior gives this chance that the caller's edges are nearly right, within this share of the tolerance.
# That is what leaves good labels alone until the evidence against them is strong.
_GOOD_CHANCE, _GOOD_SHARE = 0.1, 0.15
# A move of less than this many standard deviations is not made; from twice that, it is made in full.
_DEAD_ZONE = 0.25
# Refining keeps at least this share of a span's length.
SHORTEST = 0.2


def _sketch(inputs: int, outputs: int) -> Tensor:
    """A random projection, which keeps distances about right even in videos unlike the training ones."""
    if inputs <= 2 * outputs:
        return torch.eye(inputs)
    return torch.linalg.qr(torch.randn(inputs, outputs)).Q.contiguous()


def describe_spans(feature_sketch: Tensor, rows: Tensor, spans: Tensor) -> Tensor:
    """feature_sketch [B, T, W], spans [B, N, 2] -> [B, N, 3, W]"""
    read = read_inside(feature_sketch, spans, rows)
    mean = read.mean(dim=2)
    spread = ((read - mean[:, :, None]) ** 2).mean(dim=2).add(1e-6).sqrt()
    there_and_back = read[:, :, 3:-3].mean(dim=2) - (read[:, :, :2] + read[:, :, -2:]).mean(dim=2) / 2
    return torch.stack([mean, F.normalize(spread, dim=2), F.normalize(there_and_back, dim=2, eps=1e-2)], dim=2)


class Prototypes(nn.Module):
    """Each class's typical span: its mean features, which dimensions vary in it, and along which line it moves.

    Plain averages tell classes apart from one or two videos better than a network does.
    """

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(3, width))
        self.directions = nn.Buffer(torch.zeros(3, width, classes))

    def fit(self, descriptions: Tensor, labels: Tensor) -> None:
        """descriptions [G, 3, W] of labelled segments. A class without any is like no span."""
        members = F.one_hot(labels, self.directions.shape[2]).float()
        means = descriptions.permute(1, 2, 0) @ F.normalize(members, p=1, dim=0)
        present = members.amax(dim=0)
        self.centre.copy_(means.sum(dim=2) / present.sum())
        self.centre[2] = 0
        self.directions.copy_(F.normalize(means - self.centre[..., None], dim=1, eps=1e-3) * present)

    def forward(self, feature_sketch: Tensor, rows: Tensor, spans: Tensor) -> Tensor:
        """-> the chance of each class [B, N, C]"""
        parts = F.normalize(describe_spans(feature_sketch, rows, spans) - self.centre, dim=3, eps=1e-3).unbind(dim=2)
        mean, spread, line = (part @ self.directions[index] for index, part in enumerate(parts))
        # A repetition may be labelled from either end of its movement.
        return (_SHARPNESS * (mean + spread + line.abs())).softmax(dim=2)


class EdgeModel(nn.Module):
    def __init__(self, feature_width: int, classes: int, members: int) -> None:
        super().__init__()
        self.classes = classes
        self.row_nets = nn.ModuleList(RowNet(feature_width, classes) for _ in range(members))
        self.cue_nets = nn.ModuleList(CueNet() for _ in range(members))
        self.cues = EdgeCues()
        self.feature_sketch = nn.Buffer(_sketch(feature_width, _FEATURE_SKETCH_WIDTH))
        self.class_sketch = nn.Buffer(_sketch(classes + 1, _CLASS_SKETCH_WIDTH))
        self.prototypes = Prototypes(classes, self.feature_sketch.shape[1])
        # The mean and spread of each class's log length, in rows.
        self.lengths = nn.Buffer(torch.ones(classes, 2))
        # 0 for a class whose segments come mostly from one video. What the row networks learn of its edges
        # may be that video's habit, and no other video can tell, so it goes by the features alone, and not far.
        self.confirmed = nn.Buffer(torch.ones(classes))
        self._part_widths = [3 * (classes + 1), self.feature_sketch.shape[1], self.class_sketch.shape[1]]
        self.width = sum(self._part_widths)

    def member(self, index: int) -> "EdgeModel":
        """A copy to which fold `index` is new."""
        alone = copy.deepcopy(self)
        alone.row_nets = nn.ModuleList([alone.row_nets[index]])
        alone.cue_nets = nn.ModuleList([alone.cue_nets[index]])
        return alone

    def forward(self, normalised: Tensor, mask: Tensor) -> Tensor:
        """The evidence of each row, packed to lie beside the latent: [B, T, width]"""
        outputs = [net(normalised, mask) for net in self.row_nets]
        chances = torch.stack([logits.softmax(dim=2) for logits, _ in outputs]).mean(dim=0)
        edges = torch.stack([logits for _, logits in outputs]).sigmoid().mean(dim=0)
        by_class = torch.cat([chances[..., None], edges], dim=3)
        parts = [by_class.flatten(2), normalised @ self.feature_sketch, chances.sqrt() @ self.class_sketch]
        return torch.cat(parts, dim=2) * mask

    def unpack(self, packed: Tensor) -> Evidence:
        by_class, feature_sketch, class_sketch = packed.split(self._part_widths, dim=2)
        return Evidence(by_class.reshape(packed.shape[0], -1, self.classes + 1, 3), feature_sketch, class_sketch)

    def shares(self, evidence: Evidence, rows: Tensor, spans: Tensor) -> Tensor:
        """The mean class chances inside spans [B, N, 2] -> [B, N, C + 1]"""
        return read_inside(evidence.by_class[..., 0], spans, rows).mean(dim=2)

    def surprise(self, spans: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The log of each span's length over its class's usual one, and the spread of that log: [B, N, 1]"""
        usual = self.lengths[labels]
        return length(spans).log() - usual[..., :1], usual[..., 1:]

    def locate(
        self, evidence: Evidence, rows: Tensor, spans: Tensor, labels: Tensor, tolerance: Tensor, evidence_scale: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """-> how far to move each edge, its standard deviation, and the stretch that was read, all [B, N, 2] in rows"""
        tolerance, confirmed = tolerance.clamp(min=1e-6), self.confirmed[labels].flatten()
        surprise, spread = (part.flatten() for part in self.surprise(spans, labels))
        # Windows scale with the span, so those of one that is far too short would miss its true edges.
        growth = likely_growth(surprise, spread, tolerance) * confirmed
        centres = torch.stack([-growth, growth], dim=1)
        grown = spans + centres.view_as(spans) * length(spans)
        cues = self.cues(evidence, rows, grown, labels).flatten(0, 1)
        cues = with_row_net_cues(cues, cues * confirmed.view(-1, 1, 1, 1))
        likelihood = torch.stack([net(cues) for net in self.cue_nets]).mean(dim=0)
        move, std = locate(evidence_scale * likelihood, centres, surprise, spread, confirmed, tolerance)
        return move.view_as(spans) * length(spans), std.view_as(spans) * length(spans), widened(grown, REACH)


def _prior(start: Tensor, end: Tensor, ratio: Tensor, widths: Tensor, tolerance: Tensor) -> Tensor:
    """The log of the prior on pairs of moves [moves, moves]; `ratio` is new length / old length."""
    squared, area = (start**2 + end**2) / tolerance**2, widths.log()[:, None] + widths.log()
    # Errors scale with the true length: two Gaussians give ratio^-2, and no preferred scale one more.
    rough = (area - squared / ratio**2 / 2 - 3 * ratio.log()).flatten().softmax(dim=0)
    good = (area - squared / _GOOD_SHARE**2 / 2).flatten().softmax(dim=0)
    return ((1 - _GOOD_CHANCE) * rough + _GOOD_CHANCE * good + 1e-30).log().view(_MOVES, _MOVES)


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
    steps = torch.linspace(-2.5, 2.5, _MOVES + 1, device=likelihood.device)
    bounds = (steps.exp() - (-steps).exp()) / (2 * math.sinh(2.5)) * (_RANGE * tolerance).clamp(max=_FURTHEST)
    moves, widths = (bounds[1:] + bounds[:-1]) / 2, bounds[1:] - bounds[:-1]
    at = to_bin((moves - centres[..., None]) / (1 + length(centres))[..., None]).flatten(0, 1)
    curves = sample(likelihood.reshape(-1, BINS, 1), at, torch.full_like(at[:, 0], BINS)).view(-1, 2, _MOVES)
    curves = curves + MASKED * (1 - free)[:, None, None] * (moves.abs() > REACH)

    start, end = moves[:, None], moves[None, :]
    ratio = (1 + end - start).clamp(min=SHORTEST)
    unusual = unusualness(surprise[:, None, None] + ratio.log(), spread[:, None, None])
    joint = curves[:, 0, :, None] + curves[:, 1, None, :] + _prior(start, end, ratio, widths, tolerance) - unusual
    joint = joint.flatten(1).softmax(dim=1).view(-1, _MOVES, _MOVES)
    marginal = torch.stack([joint.sum(dim=2), joint.sum(dim=1)], dim=1)

    # The median gives the least absolute error, which is what tIoU counts. The floor keeps it from
    # jumping across an empty stretch between two peaks.
    marginal = (marginal + 3e-5) / (1 + 3e-5 * _MOVES)
    share_below = ((0.5 - marginal.cumsum(dim=2)) / marginal + 1).clamp(0, 1)
    median = bounds[:1] + (share_below * widths).sum(dim=2)
    std = (marginal * ((moves - median[..., None]) ** 2 + widths**2 / 12)).sum(dim=2).sqrt()
    return median * (median.abs() / (_DEAD_ZONE * std) - 1).clamp(0, 1), std
