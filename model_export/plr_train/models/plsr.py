"""Pseudo-label self-refinement (PLSR) with boundary synthesis and mIE, in two forms.

Training calls these modules and export turns the same ones into a graph. Random draws are inputs and
are shared by all candidates, so a candidate's result depends on nothing but its own span and label.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.models.edges import EDGE_BINS, REACH, EdgeHead, RowEvidence, to_bin
from plr_train.models.proposals import Proposals
from plr_train.models.roi import RoiHead
from plr_train.models.spans import Truth, length, sample
from plr_train.options import Options

_WIDTH = 48
NOISE_SHAPE = (EDGE_BINS, _WIDTH)
# Refining keeps at least this share of a span's length.
_SHORTEST = 0.2


class Refinement(NamedTuple):
    shift: Tensor  # [B, N, 2], in rows
    std: Tensor  # [B, N, 2], in rows
    predicted: Tensor  # [B, N], the likeliest class
    confidence: Tensor  # [B, N], in the given label or, without one, in the predicted one
    mie: Tensor  # [B, N]


def vote(values: Tensor, confidence: Tensor) -> Tensor:
    """Mean over the K votes, weighted by confidence (our reading of PLR eq. 11).

    values [B, N, K, X], confidence [B, N, K] -> [B, N, X]
    """
    # The floor turns K zero scores into a plain mean instead of 0 / 0.
    weights = confidence.clamp(min=1e-6)[..., None]
    return (weights * values).sum(dim=2) / weights.sum(dim=2)


def mean_entropy(logits: Tensor) -> Tensor:
    """mIE (our reading of PLR eq. 12): logits [..., K, C + 1] -> [...], from 0 to 1."""
    entropy = -(logits.softmax(dim=-1) * logits.log_softmax(dim=-1)).sum(dim=-1)
    return (entropy.mean(dim=-1) / math.log(logits.shape[-1])).clamp(0, 1)


def _jittered(spans: Tensor, jitter: Tensor) -> Tensor:
    """spans [B, N, 2], jitter [K, 2] in lengths -> [B, N, K, 2] (PLR eq. 8)"""
    return spans[:, :, None] + jitter * length(spans)[:, :, None]


def _classify(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """-> the likeliest class [B, N], the label to use [B, N], and each vote's confidence in it [B, N, K]"""
    # Among the classes alone, as all their chances may round to 0 beside the background's.
    predicted = logits[..., :-1].softmax(dim=3).mean(dim=2).argmax(dim=2)
    labels = torch.where(labels < 0, predicted, labels)
    index = labels[:, :, None, None].expand(-1, -1, logits.shape[2], 1)
    return predicted, labels, logits.softmax(dim=3).gather(3, index)[..., 0]


def _keep_length(shift: Tensor, spans: Tensor) -> Tensor:
    """Scale down a move that would collapse its span or turn it inside out."""
    room = (1 - _SHORTEST) * length(spans)
    return shift * room / torch.maximum(-length(shift), room)


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.expand_as(values).sum().clamp(min=1)


class Plsr(nn.Module, ABC):
    """What the two forms share: a narrow view of the latent, and the region head."""

    def __init__(self, classes: int, options: Options) -> None:
        super().__init__()
        self.options = options
        self.project = nn.Sequential(nn.LayerNorm(options.width), nn.Linear(options.width, _WIDTH))
        self.roi = RoiHead(_WIDTH, classes)
        self.no_noise = nn.Buffer(torch.zeros(1, *NOISE_SHAPE), persistent=False)

    @abstractmethod
    def forward(
        self,
        latent: Tensor,
        mask: Tensor,
        spans: Tensor,
        labels: Tensor,
        tolerance: Tensor,
        jitter: Tensor,
        noise: Tensor,
    ) -> Refinement:
        """spans [B, N, 2]; labels [B, N], -1 for none; tolerance [1]; jitter [K, 2]; noise [K, bins, W]"""

    @abstractmethod
    def loss(self, latent: Tensor, mask: Tensor, truth: Truth, proposals: Proposals) -> Tensor: ...

    def _view(self, latent: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.project(latent) * mask, mask.sum(dim=(1, 2))

    def _class_loss(self, values: Tensor, rows: Tensor, proposals: Proposals) -> tuple[Tensor, Tensor]:
        logits, hidden = self.roi(values, rows, proposals.spans[:, :, None], self.no_noise)
        return F.cross_entropy(logits.flatten(0, 2), proposals.classes.flatten()), hidden[:, :, 0]


class EdgePlsr(Plsr):
    """A distribution for each edge: the votes' evidence times a prior on the caller's edge."""

    def __init__(self, classes: int, options: Options) -> None:
        super().__init__(classes, options)
        self.edges = EdgeHead(_WIDTH, classes)
        self.steps = nn.Buffer(torch.linspace(-1, 1, 61), persistent=False)

    def forward(
        self,
        latent: Tensor,
        mask: Tensor,
        spans: Tensor,
        labels: Tensor,
        tolerance: Tensor,
        jitter: Tensor,
        noise: Tensor,
    ) -> Refinement:
        values, rows = self._view(latent, mask)
        probes = _jittered(spans, jitter)
        _, used, weights = _classify(self.roi(values, rows, probes, noise)[0], labels)
        curves = self.edges(self.edges.read_rows(values, rows), probes, used, noise)

        # Each vote saw its own window. Their curves meet on one set of moves around the caller's edge,
        # where the prior counts once.
        sigma = tolerance.clamp(min=1e-9)
        moves = self.steps * (4 * sigma).clamp(max=REACH)
        bins = to_bin((moves - jitter[..., None]) / (1 + length(jitter))[..., None])
        at = bins.expand(*curves.shape[:4], -1).flatten(0, 3)
        aligned = sample(curves.view(-1, EDGE_BINS, 1), at, torch.full_like(at[:, 0], EDGE_BINS))
        likelihood = vote(aligned.view(*probes.shape[:3], -1), weights).view(*spans.shape, -1)
        posterior = (self.options.edge_trust * likelihood - (moves / sigma) ** 2 / 2).softmax(dim=3)
        mean = (posterior * moves).sum(dim=3)
        std = (posterior * (moves - mean[..., None]) ** 2).sum(dim=3).sqrt()

        shift = _keep_length(mean * length(spans), spans)
        logits, _ = self.roi(values, rows, _jittered(spans + shift, jitter), noise)
        predicted, _, confidence = _classify(logits, labels)
        return Refinement(shift, std * length(spans), predicted, confidence.mean(dim=2), mean_entropy(logits))

    def loss(self, latent: Tensor, mask: Tensor, truth: Truth, proposals: Proposals) -> Tensor:
        values, rows = self._view(latent, mask)
        evidence = self.edges.read_rows(values, rows)
        rough = proposals.rough
        curves = self.edges(evidence, rough.spans[:, :, None], rough.labels, self.no_noise)[:, :, 0]
        # With the prior in place, the head learns only what the prior does not already say.
        prior = -((self.edges.offsets / rough.tolerance[..., None, None]) ** 2) / 2
        wanted = (rough.targets - rough.spans) / length(rough.spans)
        nearest_bins = F.relu(1 - (to_bin(wanted)[..., None] - to_bin(self.edges.offsets)).abs())
        edge_loss = -((curves + prior).log_softmax(dim=3) * nearest_bins).sum(dim=3)
        return (
            self._class_loss(values, rows, proposals)[0]
            + _masked_mean(edge_loss, rough.real[..., None] & (wanted.abs() < REACH))
            + _row_loss(evidence, mask, truth)
        )


def _row_loss(evidence: RowEvidence, mask: Tensor, truth: Truth) -> Tensor:
    """Cross-entropy of each row's class; a row in several segments is shared between their classes."""
    row = torch.arange(mask.shape[1], device=mask.device)[:, None]
    start, end = truth.spans[:, None, :, 0], truth.spans[:, None, :, 1]
    covered = (torch.minimum(row + 0.5, end) - torch.maximum(row - 0.5, start)).clamp(min=0)
    shares = (covered * truth.real[:, None]) @ F.one_hot(truth.labels, evidence.logits.shape[2] - 1).float()
    targets = torch.cat([shares, F.relu(1 - shares.sum(dim=2, keepdim=True))], dim=2)
    losses = -(F.normalize(targets, p=1, dim=2) * evidence.logits.log_softmax(dim=2)).sum(dim=2, keepdim=True)
    return _masked_mean(losses, mask)


class PaperPlsr(Plsr):
    """The paper's form: two passes of offset regression, then a vote of K more from jittered spans."""

    def __init__(self, classes: int, options: Options) -> None:
        super().__init__(classes, options)
        self.offsets = nn.Linear(self.roi.classes.in_features, 2)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)

    def _regress(self, values: Tensor, rows: Tensor, spans: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        logits, hidden = self.roi(values, rows, spans, noise)
        return logits, spans + _keep_length(self.offsets(hidden) * length(spans), spans)

    def forward(
        self,
        latent: Tensor,
        mask: Tensor,
        spans: Tensor,
        labels: Tensor,
        tolerance: Tensor,
        jitter: Tensor,
        noise: Tensor,
    ) -> Refinement:
        values, rows = self._view(latent, mask)
        moved = spans[:, :, None]
        for _ in range(2):
            _, moved = self._regress(values, rows, moved, self.no_noise)
        logits, votes = self._regress(values, rows, _jittered(moved[:, :, 0], jitter), noise)
        predicted, _, confidence = _classify(logits, labels)
        shifts = votes - spans[:, :, None]
        shift = vote(shifts, logits[..., :-1].softmax(dim=3).amax(dim=3))
        std = ((shifts - shift[:, :, None]) ** 2).mean(dim=2).sqrt()
        # This form has no prior, so all that a tolerance can say is whether to move at all.
        moves = (tolerance > 0).float()
        return Refinement(shift * moves, std * moves, predicted, confidence.mean(dim=2), mean_entropy(logits))

    def loss(self, latent: Tensor, mask: Tensor, truth: Truth, proposals: Proposals) -> Tensor:
        values, rows = self._view(latent, mask)
        rough = proposals.rough
        _, hidden = self.roi(values, rows, rough.spans[:, :, None], self.no_noise)
        wanted = (rough.targets - rough.spans) / length(rough.spans)
        errors = F.smooth_l1_loss(self.offsets(hidden[:, :, 0]), wanted, reduction="none", beta=0.05)
        return self._class_loss(values, rows, proposals)[0] + 5 * _masked_mean(errors, rough.real[..., None])
