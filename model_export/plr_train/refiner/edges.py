"""The edge model: row networks and window networks, one of each for every fold of the labelled videos.

A member never trains on its fold. The window networks therefore learn from row evidence that is as
doubtful as it will be on a new video, and the members together have seen every video.
"""

import copy

import torch
from torch import Tensor, nn

from plr_train.refiner.edge_cues import REACH, Evidence, WindowCues, WindowNet, with_learnt
from plr_train.refiner.posterior import likely_growth, locate
from plr_train.refiner.prototypes import Prototypes
from plr_train.refiner.rows import RowNet
from plr_train.spans import length, read_inside, widened

_LOOK_WIDTH, _MIX_WIDTH = 64, 16


def _sketch(inputs: int, outputs: int) -> Tensor:
    """A random projection, which keeps distances about right even in videos unlike the training ones."""
    if inputs <= 2 * outputs:
        return torch.eye(inputs)
    return torch.linalg.qr(torch.randn(inputs, outputs)).Q.contiguous()


class EdgeModel(nn.Module):
    def __init__(self, feature_width: int, classes: int, members: int) -> None:
        super().__init__()
        self.classes = classes
        self.row_nets = nn.ModuleList(RowNet(feature_width, classes) for _ in range(members))
        self.window_nets = nn.ModuleList(WindowNet() for _ in range(members))
        self.cues = WindowCues()
        self.look = nn.Buffer(_sketch(feature_width, _LOOK_WIDTH))
        self.mix = nn.Buffer(_sketch(classes + 1, _MIX_WIDTH))
        self.prototypes = Prototypes(classes, self.look.shape[1])
        # The mean and spread of each class's log length, in rows.
        self.lengths = nn.Buffer(torch.ones(classes, 2))
        # 0 for a class whose segments come mostly from one video. What the row networks learn of its edges
        # may be that video's habit, and no other video can tell, so it goes by the features alone, and not far.
        self.confirmed = nn.Buffer(torch.ones(classes))
        self.width = 3 * (classes + 1) + self.look.shape[1] + self.mix.shape[1]

    def member(self, index: int) -> "EdgeModel":
        """A copy to which fold `index` is new."""
        alone = copy.deepcopy(self)
        alone.row_nets = nn.ModuleList([alone.row_nets[index]])
        alone.window_nets = nn.ModuleList([alone.window_nets[index]])
        return alone

    def forward(self, normalised: Tensor, mask: Tensor) -> Tensor:
        """The evidence of each row, packed to lie beside the latent: [B, T, width]"""
        outputs = [net(normalised, mask) for net in self.row_nets]
        chances = torch.stack([logits.softmax(dim=2) for logits, _ in outputs]).mean(dim=0)
        edges = torch.stack([logits for _, logits in outputs]).sigmoid().mean(dim=0)
        by_class = torch.cat([chances[..., None], edges], dim=3)
        return torch.cat([by_class.flatten(2), normalised @ self.look, chances.sqrt() @ self.mix], dim=2) * mask

    def unpack(self, packed: Tensor) -> Evidence:
        by_class, look, mix = packed.split([3 * (self.classes + 1), self.look.shape[1], self.mix.shape[1]], dim=2)
        return Evidence(by_class.reshape(packed.shape[0], -1, self.classes + 1, 3), look, mix)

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
        cues = with_learnt(cues, cues * confirmed.view(-1, 1, 1, 1))
        likelihood = torch.stack([net(cues) for net in self.window_nets]).mean(dim=0)
        move, std = locate(evidence_scale * likelihood, centres, surprise, spread, confirmed, tolerance)
        return move.view_as(spans) * length(spans), std.view_as(spans) * length(spans), widened(grown, REACH)
