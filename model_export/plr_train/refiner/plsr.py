"""Pseudo-label self-refinement (PLSR) with boundary synthesis and mIE, in two forms.

Calibration calls these modules and export turns the same ones into a graph. Random draws are inputs and
are shared by all candidates, so a candidate's result depends on nothing but its own span and label.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from plr_train.refiner.edges import EdgeModel
from plr_train.refiner.posterior import SHORTEST, unusualness
from plr_train.refiner.region import CONTEXT, Reading, RegionHead
from plr_train.spans import hull, length, sample, widened


class Refinement(NamedTuple):
    shift: Tensor  # [B, N, 2], in rows
    std: Tensor  # [B, N, 2], in rows
    predicted: Tensor  # [B, N], the likeliest class
    confidence_logits: Tensor  # [B, N, S]: logits in favour of the refined segment, which calibration weighs
    mie: Tensor  # [B, N]
    read: Tensor  # [B, N, 2]: the stretch of the latent that all of these depend on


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


def _keep_length(shift: Tensor, spans: Tensor) -> Tensor:
    """Scale down a move that would collapse its span or turn it inside out."""
    room = (1 - SHORTEST) * length(spans)
    return shift * room / torch.maximum(-length(shift), room)


def _among_classes(votes: Reading) -> Tensor:
    """[B, N, C]. Without the background, beside which every class's chance may round to 0."""
    return votes.logits[..., :-1].softmax(dim=3).mean(dim=2)


def _vote_chances(votes: Reading, labels: Tensor) -> Tensor:
    """The votes' chance of the label and their predicted overlap: [B, N, 2]"""
    chance = votes.logits.softmax(dim=3).mean(dim=2).gather(2, labels[..., None])
    return torch.cat([chance, votes.overlap.sigmoid().mean(dim=2, keepdim=True)], dim=2)


def _logit(chance: Tensor) -> Tensor:
    return ((chance + 1e-5) / (1 - chance).clamp(min=1e-3)).log()


class EdgePlsr(nn.Module):
    """A distribution for each edge, with a prior on the caller's; then K votes on the result."""

    def __init__(self, region: RegionHead, edges: EdgeModel) -> None:
        super().__init__()
        self.region, self.edges = region, edges

    def forward(
        self,
        latent: Tensor,
        mask: Tensor,
        spans: Tensor,
        labels: Tensor,
        tolerance: Tensor,
        evidence_scale: Tensor,
        jitter: Tensor,
        noise: Tensor,
    ) -> Refinement:
        """The arguments after the mask are a `Query`'s, with spans [B, N, 2] and labels [B, N]."""
        rows, values = mask.sum(dim=(1, 2)), self.region.project(latent[..., : -self.edges.width])
        evidence = self.edges.unpack(latent[..., -self.edges.width :])
        first = self.region(values, rows, spans[:, :, None])
        opinions = [
            _among_classes(first),
            self.edges.shares(evidence, rows, spans)[..., :-1],
            self.edges.prototypes(evidence.feature_sketch, rows, spans),
        ]
        predicted = (torch.stack(opinions) + 0.01).log().sum(dim=0).argmax(dim=2)
        labels = torch.where(labels < 0, predicted, labels)

        shift, std, windows = self.edges.locate(evidence, rows, spans, labels, tolerance, evidence_scale)
        shift = _keep_length(shift, spans) * (tolerance * evidence_scale > 0)
        moved = spans + shift

        probes = _jittered(moved, jitter)
        votes = self.region(values, rows, probes, noise)
        share = self.edges.shares(evidence, rows, moved).gather(2, labels[..., None])
        likeness = self.edges.prototypes(evidence.feature_sketch, rows, moved).gather(2, labels[..., None])
        at_edges = sample(evidence.by_class, moved, rows, lane=labels[..., None])
        edge_chance = (at_edges[:, :, 0, 1:2] * at_edges[:, :, 1, 2:]).sqrt()
        chances = torch.cat([_vote_chances(votes, labels), share, edge_chance, likeness], dim=2)
        confidence_logits = torch.cat([_logit(chances), -unusualness(*self.edges.surprise(moved, labels))], dim=2)
        read = hull(torch.stack([windows, moved], dim=2), widened(probes, CONTEXT))
        return Refinement(shift, std * (tolerance > 0), predicted, confidence_logits, mean_entropy(votes.logits), read)


class PaperPlsr(nn.Module):
    """The paper's form: two passes of offset regression, then a vote of K more from jittered spans."""

    def __init__(self, region: RegionHead) -> None:
        super().__init__()
        self.region = region

    def forward(self, latent: Tensor, mask: Tensor, *query: Tensor) -> Refinement:
        """Takes what `EdgePlsr` does. With no prior, the tolerance and the scale only say whether to move."""
        spans, labels, tolerance, evidence_scale, jitter, noise = query
        rows, values = mask.sum(dim=(1, 2)), self.region.project(latent)
        moves, probed = tolerance * evidence_scale > 0, []

        def regress(probes: Tensor, noise: Tensor | float) -> tuple[Reading, Tensor]:
            probed.append(widened(probes, CONTEXT))
            reading = self.region(values, rows, probes, noise)
            return reading, probes + _keep_length(reading.offsets * length(probes), probes) * moves

        moved = spans[:, :, None]
        for _ in range(2):
            _, moved = regress(moved, 0.0)
        votes, ends = regress(_jittered(moved[:, :, 0], jitter), noise)
        shifts = ends - spans[:, :, None]
        shift = vote(shifts, votes.logits[..., :-1].softmax(dim=3).amax(dim=3))
        std = ((shifts - shift[:, :, None]) ** 2).mean(dim=2).sqrt()
        predicted = _among_classes(votes).argmax(dim=2)
        confidence_logits = _logit(_vote_chances(votes, torch.where(labels < 0, predicted, labels)))
        return Refinement(
            shift * moves, std * moves, predicted, confidence_logits, mean_entropy(votes.logits), hull(*probed)
        )
