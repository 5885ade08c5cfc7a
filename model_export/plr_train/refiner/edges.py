"""The edge model: features and rough spans -> a likelihood for each edge, and what is usual for each class.

Each fold of the labelled videos has a member, a row network and a cue network that never train on it. The cue networks
therefore learn from row evidence that is as doubtful as on a new video, and the members together have seen every video.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.refining.rough import BINS
from plr_train.refiner.evidence import CueNet, EdgeCues, Evidence, RowNet, with_row_net_cues
from plr_train.spans import length, read_inside

_FEATURE_SKETCH_WIDTH, _CLASS_SKETCH_WIDTH = 64, 16
_SHARPNESS = 4.0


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
        # may be that video's habit, and no other video can tell, so it goes by the features alone.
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

    def curves(self, evidence: Evidence, rows: Tensor, spans: Tensor, labels: Tensor) -> Tensor:
        """spans [B, N, 2], labels [B, N] -> the log-likelihood of the bins around each edge [B, N, 2, bins]"""
        cues = self.cues(evidence, rows, spans, labels).flatten(0, 1)
        cues = with_row_net_cues(cues, cues * self.confirmed[labels].view(-1, 1, 1, 1))
        return torch.stack([net(cues) for net in self.cue_nets]).mean(dim=0).view(spans.shape[0], -1, 2, BINS)


class EdgeReader(nn.Module):
    """The edge model as a graph of its own."""

    def __init__(self, edges: EdgeModel) -> None:
        super().__init__()
        self.edges = edges

    def forward(self, latent: Tensor, mask: Tensor, spans: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-> the fields of `Edges`, with a batch axis"""
        edges, evidence = self.edges, self.edges.unpack(latent[..., -self.edges.width :])
        return (
            edges.curves(evidence, mask.sum(dim=(1, 2)), spans, labels),
            edges.lengths[labels],
            edges.confirmed[labels],
        )


def unusualness(surprise: Tensor, spread: Tensor) -> Tensor:
    """Minus the log-density of Student's t with 4 degrees of freedom: an odd length is a hint, never a verdict."""
    return 2.5 * (1 + (surprise / (2 * spread)) ** 2).log()
