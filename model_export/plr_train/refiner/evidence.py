"""Evidence on where an edge lies: a row network, cues for each bin of a window, and a cue network that weighs them.

No cue names a class or a feature, so what is learnt from a few dozen edges carries over to all of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.refining.rough import BINS, REACH
from plr_train.layers import TimeConv
from plr_train.spans import Truth, length, sample

_ROW_WIDTH = 48
_DILATIONS = (1, 2, 4, 8, 16)
ROW_REACH = 1 + sum(_DILATIONS)
_CUES, _HIDDEN = 19, 16
# The first cues come from the features alone; the rest, from the row networks.
_PLAIN_CUES = 7
_INSIDE_SAMPLES = 8


class RowNet(nn.Module):
    """Says, for each row of the features, which class it shows and whether an edge is there."""

    def __init__(self, feature_width: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.project = nn.Linear(feature_width, _ROW_WIDTH)
        self.first = TimeConv(_ROW_WIDTH, _ROW_WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(_ROW_WIDTH) for _ in _DILATIONS)
        self.convs = nn.ModuleList(TimeConv(_ROW_WIDTH, _ROW_WIDTH, dilation=gap) for gap in _DILATIONS)
        self.out = nn.Linear(_ROW_WIDTH, 3 * (classes + 1))

    def forward(self, normalised: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """-> class logits [B, T, C + 1], background last; start and end logits [B, T, C + 1, 2], any class last"""
        x = self.first(self.project(normalised) * mask)
        for norm, conv in zip(self.norms, self.convs, strict=True):
            hidden = F.relu(norm(x)) * mask
            if self.training:
                hidden = hidden * F.dropout(torch.ones_like(hidden[:, :1]), 0.2)
            x = x + conv(hidden)
        out = self.out(F.relu(x)).view(x.shape[0], x.shape[1], self.classes + 1, 3)
        # A class's edges are learnt as a departure from everyone's, which a rare class can lean on.
        anyone = out[:, :, -1:, 1:] - 3
        return out[..., 0], torch.cat([out[:, :, :-1, 1:] + anyone, anyone], dim=2)

    def loss(self, normalised: Tensor, mask: Tensor, truth: Truth) -> Tensor:
        logits, edges = self(normalised, mask)
        row = torch.arange(mask.shape[1], device=mask.device)[:, None]
        start, end = truth.spans[:, None, :, 0], truth.spans[:, None, :, 1]
        sure = truth.real & (truth.weights > 0)
        of_class = _sure_classes(truth, self.classes)

        class_loss = -(class_shares(truth, mask.shape[1], self.classes) * logits.log_softmax(dim=2)).sum(dim=2)

        blur = (0.04 * (end - start)).clamp(min=0.7)
        bumps = [(-(((row - edge) / blur) ** 2).clamp(max=50) / 2).exp() @ of_class for edge in (start, end)]
        near = torch.stack(bumps, dim=3).clamp(max=1)
        near = torch.cat([near, near.amax(dim=2, keepdim=True)], dim=2)
        edge_loss = F.binary_cross_entropy_with_logits(edges, near, reduction="none").sum(dim=(2, 3))
        # Rows that only a doubtful pseudo-label covers are neither action nor background.
        inside = (row > start) & (row < end)
        known = (inside & sure[:, None]).any(dim=2) | ~(inside & truth.real[:, None]).any(dim=2)
        return ((class_loss + 3 * edge_loss) * known * mask[..., 0]).sum() / mask.sum()


def _sure_classes(truth: Truth, classes: int) -> Tensor:
    return F.one_hot(truth.labels, classes).float() * (truth.real & (truth.weights > 0))[..., None]


def class_shares(truth: Truth, rows: int, classes: int) -> Tensor:
    """How much of each row each class covers: [B, T, C + 1], background last."""
    row, (start, end) = torch.arange(rows, device=truth.spans.device)[:, None], truth.spans[:, None].unbind(dim=3)
    covered = (torch.minimum(row + 0.5, end) - torch.maximum(row - 0.5, start)).clamp(min=0)
    shares = covered @ _sure_classes(truth, classes)
    return F.normalize(torch.cat([shares, F.relu(1 - shares.sum(dim=2, keepdim=True))], dim=2), p=1, dim=2)


class Evidence(NamedTuple):
    """What is known about each row of a video."""

    by_class: Tensor  # [B, T, C + 1, 3]: the chance of the class, of its start and of its end
    feature_sketch: Tensor  # [B, T, W]: the features, in few dimensions
    class_sketch: Tensor  # [B, T, W']: the square roots of the class chances, likewise


def to_bin(offset: Tensor) -> Tensor:
    """An offset from a window's centre, in lengths -> its fractional bin."""
    return (offset / REACH + 1) * ((BINS - 1) / 2)


def with_row_net_cues(cues: Tensor, learnt: Tensor) -> Tensor:
    """`cues`, with those of the row networks taken from `learnt`."""
    return torch.cat([cues[..., :_PLAIN_CUES], learnt[..., _PLAIN_CUES:]], dim=-1)


def _contrasts() -> Tensor:
    """Weights [5 * bins, bins] of the differences that are measured at each bin.

    The bin itself; it against the window's outer fifth; and what lies before it against what lies
    after, over 1, 3 and 8 bins.
    """
    own, gap = torch.eye(BINS), torch.arange(BINS) - torch.arange(BINS)[:, None]
    parts = [own, own - (torch.arange(BINS) < 8) / 8]
    for span in (1, 3, 8):
        before, after = (F.normalize(((s >= 0) & (s <= span)).float(), p=1) for s in (-gap, gap))
        parts.append(before - after)
    return torch.cat(parts)


class EdgeCues(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.offsets = nn.Buffer(torch.linspace(-REACH, REACH, BINS), persistent=False)
        self.inside = nn.Buffer(torch.linspace(0.25, 0.75, _INSIDE_SAMPLES), persistent=False)
        self.contrasts = nn.Buffer(_contrasts(), persistent=False)
        # The end's window is read backwards, so that one network serves both: outside first, then inside.
        self.inward = nn.Buffer(torch.tensor([[1.0], [-1.0]]), persistent=False)

    def forward(self, evidence: Evidence, rows: Tensor, spans: Tensor, labels: Tensor) -> Tensor:
        """spans [B, N, 2], labels [B, N] -> [B, N, 2, bins, cues]"""
        at = spans[..., None] + self.offsets * self.inward * length(spans)[..., None]
        own = sample(evidence.by_class, at, rows, lane=labels[:, :, None, None])
        anyone = sample(evidence.by_class[:, :, -1], at, rows)
        edges = torch.stack([own[..., 1:], anyone[..., 1:]], dim=4)
        # First the chance of the kind of edge that the window is for, then that of the other kind.
        edges = torch.stack([edges[:, :, 0], edges[:, :, 1].flip(-1)], dim=2).flatten(4)
        in_video = ((rows.view(-1, 1, 1, 1) - 0.5 - at).minimum(at + 0.5) + 0.5).clamp(0, 1)
        inside = spans[..., :1] + self.inside * length(spans)
        cues = [
            torch.stack([in_video, self.inward.expand_as(at)], dim=4),
            self._distances(evidence.feature_sketch, rows, at, inside),
            torch.stack([own[..., 0], (own[..., 0] + 1e-2).log() / 3, anyone[..., 0]], dim=4),
            (edges + 1e-3).log() / 3 + 1,
            self._distances(evidence.class_sketch, rows, at, inside),
        ]
        return torch.cat(cues, dim=4)

    def _distances(self, values: Tensor, rows: Tensor, at: Tensor, inside: Tensor) -> Tensor:
        """How much the rows differ, relative to their mean distance from the span's inside."""
        read = sample(values, at, rows) - sample(values, inside, rows).mean(dim=2)[:, :, None, None]
        norms = torch.linalg.vector_norm(self.contrasts @ read, dim=4).view(*at.shape[:3], -1, BINS)
        norms = norms / (norms[:, :, :, :1].mean(dim=(2, 4), keepdim=True) + 0.01 * values.shape[2] ** 0.5)
        from_inside, from_outside, *changes = norms.unbind(dim=3)
        return torch.stack([from_inside - 1, from_inside - from_outside, *changes], dim=4)


class CueNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The windows are the lines of one image, which spares ONNX Runtime a transpose around every layer.
        self.first = nn.Conv2d(_CUES, _HIDDEN, (1, 3), padding=(0, 1))
        self.layers = nn.ModuleList(
            nn.Conv2d(_HIDDEN, _HIDDEN, (1, 3), padding=(0, gap), dilation=(1, gap)) for gap in (2, 4, 8)
        )
        self.out = nn.Conv2d(_HIDDEN, 1, 1)
        nn.init.zeros_(self.out.weight)

    def forward(self, cues: Tensor) -> Tensor:
        """[M, 2, bins, cues] -> a log-likelihood [M, 2, bins], both windows forward in time"""
        x = self.first(cues.reshape(1, -1, BINS, _CUES).permute(0, 3, 1, 2))
        for layer in self.layers:
            x = x + layer(F.relu(x))
        start, end = self.out(F.relu(x)).reshape(-1, 2, BINS).unbind(dim=1)
        return torch.stack([start, end.flip(-1)], dim=1)

    def loss(self, cues: Tensor, wanted: Tensor, tolerance: Tensor, label_error: float = 0) -> Tensor:
        """wanted [M, 2], the true moves as far as labels with this error show them; tolerance [M]"""
        offsets = torch.linspace(-REACH, REACH, BINS, device=cues.device)
        # With the prior in place, the network learns only what the prior does not already say.
        posterior = (self(cues) - (offsets / tolerance[:, None, None]) ** 2 / 2).log_softmax(dim=2)
        if label_error:
            # The chance of the label, and not of the edge. A network that learnt the first would be as blurred.
            blurred = posterior[..., None] + (-(((offsets - offsets[:, None]) / label_error) ** 2) / 2).log_softmax(
                dim=1
            )
            posterior = blurred.logsumexp(dim=2)
        nearest = F.relu(1 - (to_bin(wanted)[..., None] - to_bin(offsets)).abs())
        return -(posterior * nearest).sum(dim=2).mean()
