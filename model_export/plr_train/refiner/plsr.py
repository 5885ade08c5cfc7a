"""Pseudo-label self-refinement (PLSR): its region head, and its two forms with boundary synthesis and mIE.

Calibration calls these modules and export turns the same ones into a graph. Random draws are inputs and
are shared by all candidates, so a candidate's result depends on nothing but its own span and label.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.core.segments import RIGHT_TIOU
from plr.refining.posterior import SHORTEST
from plr_train.layers import TimeConv
from plr_train.options import Options
from plr_train.refiner.edges import EdgeModel, unusualness
from plr_train.spans import Truth, hull, iou, length, sample, widened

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
    """Reads what a span holds from the latent. It trains on labelled segments made rough, and on random spans."""

    def __init__(self, classes: int, options: Options) -> None:
        super().__init__()
        self.classes, self.regresses = classes, options.refiner == "paper"
        self.bins = nn.Buffer(torch.linspace(-CONTEXT, 1 + CONTEXT, _BINS), persistent=False)
        self.project = nn.Sequential(nn.LayerNorm(options.width), nn.Linear(options.width, _WIDTH))
        self.conv = TimeConv(_WIDTH, _WIDTH)
        hidden = nn.Linear(_BINS * _WIDTH, _HIDDEN)
        self.out = nn.Sequential(nn.ReLU(), hidden, nn.ReLU(), nn.Linear(_HIDDEN, classes + 4))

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
    """K votes on spans that have been placed already, and what the edge model sees in them."""

    def __init__(self, region: RegionHead, edges: EdgeModel) -> None:
        super().__init__()
        self.region, self.edges = region, edges

    def forward(self, latent: Tensor, mask: Tensor, *query: Tensor) -> tuple[Tensor, ...]:
        """The fields of a `Query` -> those of `Refined`, with a batch axis: spans are [B, N, 2] and labels [B, N]"""
        spans, labels, _, jitter, noise = query
        rows, values = mask.sum(dim=(1, 2)), self.region.project(latent[..., : -self.edges.width])
        evidence, probes = self.edges.unpack(latent[..., -self.edges.width :]), _jittered(spans, jitter)
        votes = self.region(values, rows, probes, noise)
        shares = self.edges.shares(evidence, rows, spans)[..., :-1]
        likeness = self.edges.prototypes(evidence.feature_sketch, rows, spans)
        predicted = (torch.stack([_among_classes(votes), shares, likeness]) + 0.01).log().sum(dim=0).argmax(dim=2)
        labels = torch.where(labels < 0, predicted, labels)

        at_edges = sample(evidence.by_class, spans, rows, lane=labels[..., None])
        edge_chance = (at_edges[:, :, 0, 1:2] * at_edges[:, :, 1, 2:]).sqrt()
        share, alike = (chances.gather(2, labels[..., None]) for chances in (shares, likeness))
        chances = torch.cat([_vote_chances(votes, labels), share, edge_chance, alike], dim=2)
        confidence_logits = torch.cat([_logit(chances), -unusualness(*self.edges.surprise(spans, labels))], dim=2)
        read = hull(widened(probes, CONTEXT))
        return spans * 0, spans - spans, predicted, confidence_logits, mean_entropy(votes.logits), read


class PaperPlsr(nn.Module):
    """The paper's form: two passes of offset regression, then a vote of K more from jittered spans."""

    def __init__(self, region: RegionHead) -> None:
        super().__init__()
        self.region = region

    def forward(self, latent: Tensor, mask: Tensor, *query: Tensor) -> tuple[Tensor, ...]:
        """Used as `EdgePlsr` is, but it also moves the spans if the query says so."""
        spans, labels, moves, jitter, noise = query
        rows, values = mask.sum(dim=(1, 2)), self.region.project(latent)
        moves, probed = moves > 0, []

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
        return shift * moves, std * moves, predicted, confidence_logits, mean_entropy(votes.logits), hull(*probed)
