"""Training the edge model: row networks on the features, then cue networks on their held-out evidence."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.core.grid import TimeGrid, resize
from plr_train.data.augment import View, collate, corrupt, draw_view, restyle
from plr_train.data.videos import Folds, LabelledVideo, class_counts, segment_count, segment_lengths, without
from plr_train.model import Normaliser
from plr_train.options import Options
from plr_train.refiner.edges import EdgeModel, describe_spans
from plr_train.refiner.evidence import CueNet, RowNet, with_row_net_cues
from plr_train.refiner.plsr import draw_rough
from plr_train.spans import Truth
from plr_train.stages.run import part_of
from plr_train.stages.schedule import Schedule
from plr_train.stages.trainer import Training, seed_torch

_ROWS_A_STEP = 1536
# Rough spans for the cue networks: for each fold, from at most this many videos, in draws of this size.
_POOL, _POOL_VIDEOS, _DRAW = 768, 24, 32
# A class counts as confirmed from this many videos' worth of evenly spread segments.
_CONFIRMING_VIDEOS = 1.5

# Cues, true moves and tolerances.
_Draw = tuple[Tensor, Tensor, Tensor]


def train_edge_model(
    training: Training,
    stage: str,
    edges: EdgeModel,
    normaliser: Normaliser,
    pseudo_labelled: Sequence[LabelledVideo] = (),
) -> dict[int, EdgeModel]:
    """One network after another, from the last that was saved -> for each fold, the model as it would be without it

    The row networks also learn from the `pseudo_labelled` videos.
    """
    run, folds, options = training.run, training.folds, training.run.config.options
    edges.to(training.device).eval()
    if state := run.load(stage):
        edges.load_state_dict(part_of(state, "edges"))
    if len(folds) == 1:
        # There is nothing to learn from, and calibration will give the result no weight.
        run.save(stage, {"done": torch.tensor(0), **edges.state_dict(prefix="edges.")})
        return {}
    _fit_classes(edges, normaliser, folds, options)
    counts = class_counts((video for fold in folds for video in fold), edges.classes)
    effective_videos = counts.sum(axis=0) ** 2 / np.maximum((counts**2).sum(axis=0), 1)
    edges.confirmed.copy_(torch.from_numpy(effective_videos >= _CONFIRMING_VIDEOS))

    @cache
    def pool(index: int) -> list[_Draw]:
        seed_torch(np.random.default_rng([options.seed, 2, index]))
        return _draw_cues(edges.member(index), normaliser, folds[index], options)

    nets, steps = [*edges.row_nets, *edges.cue_nets], Schedule.plan(training.dataset, options).edge_steps
    lengths = [steps if isinstance(net, RowNet) else math.ceil(0.8 * steps) for net in nets]
    for number in range(int(state.get("done", 0)), len(nets)):
        net, index, rng = nets[number], number % len(folds), np.random.default_rng([options.seed, 3, number])
        if isinstance(net, RowNet):
            given = without(folds, index)
            # The given labels make up about a third of the views, however many videos there are besides.
            given *= max(len(pseudo_labelled) // (2 * len(given)), 1)
            loss = row_loss(net, normaliser, [*given, *pseudo_labelled], options, rng)
        else:
            loss = _cue_loss(
                net,
                [draw for other in range(len(folds)) if other != index for draw in pool(other)],
                training.dataset.label_error,
            )
        seed_torch(rng)
        if pseudo_labelled and isinstance(net, CueNet):
            # The row evidence has changed, and a second run over the same few edges would learn them by heart.
            net.load_state_dict(CueNet().state_dict())
        for step in optimise(net, loss, lengths[number]):
            training.progress(stage, sum(lengths[:number]) + step, sum(lengths), "")
        run.save(stage, {"done": torch.tensor(number + 1), **edges.state_dict(prefix="edges.")})

    members = {index: edges.member(index) for index in range(len(folds))}
    for index, member in members.items():
        _fit_classes(member, normaliser, [*folds[:index], *folds[index + 1 :]], options)
    return members


def optimise(net: nn.Module, loss: Callable[[], Tensor], steps: int) -> Iterator[int]:
    optimiser = torch.optim.AdamW(net.train().parameters(), weight_decay=0.1, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 5e-3 * min(10 * (step + 1) / steps, 1 - step / steps)
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        yield step + 1
    net.eval()


def row_loss(
    net: RowNet, normaliser: Normaliser, videos: Sequence[LabelledVideo], options: Options, rng: np.random.Generator
) -> Callable[[], Tensor]:
    crop = int(np.clip(4 * np.median(segment_lengths(videos, options.resize_rows)), 256, _ROWS_A_STEP // 2))
    longest = min(crop, options.resize_rows or max(video.rows for video in videos))
    noise = {"time_scaling": 0.3, "channel_dropout": 0.2, "feature_noise": 0.2}
    noisy = options.model_copy(update={"crop_rows": crop, **noise})

    def loss() -> Tensor:
        picks = rng.integers(len(videos), size=min(_ROWS_A_STEP // longest, 32)).tolist()
        features, mask, truth = collate([draw_view(videos[i], noisy, rng) for i in picks], normaliser.mean.device)
        x = normaliser.normalise(features)
        return net.loss(corrupt(restyle(x, 0.3, 0.2 * torch.randn_like(x[:, :1])), noisy), mask, truth)

    return loss


@torch.no_grad()
def _draw_cues(
    member: EdgeModel, normaliser: Normaliser, fold: Sequence[LabelledVideo], options: Options
) -> list[_Draw]:
    """Rough spans in videos that `member` has not trained on."""
    videos = [video for video in fold if len(video.labels)]
    videos = videos[:: math.ceil(len(videos) / _POOL_VIDEOS)]
    total = segment_count(videos)
    draws = []
    for video in videos:
        normalised, mask, truth = whole_video_batch(video, normaliser, options)
        evidence = member.unpack(member(normalised, mask))
        for _ in range(math.ceil(_POOL / _DRAW * len(video.labels) / total)):
            rough = draw_rough(truth, _DRAW)
            # Distances over another half of the dimensions each time make a few edges look like more.
            half = F.dropout(torch.ones_like(evidence.feature_sketch[:, :1]), 0.5)
            seen = evidence._replace(feature_sketch=evidence.feature_sketch * half)
            cues = member.cues(seen, mask.sum(dim=(1, 2)), rough.spans, rough.labels)
            draws.append((cues[0], rough.wanted[0], rough.tolerance[0]))
    return draws


def _cue_loss(net: nn.Module, draws: list[_Draw], label_error: float) -> Callable[[], Tensor]:
    assert isinstance(net, CueNet)
    cues, wanted, tolerance = map(torch.cat, zip(*draws, strict=True))

    def loss() -> Tensor:
        picks = torch.randint(len(cues), (64,))
        x = cues[picks]
        # A quarter go without the row networks' cues, and a few get another span's, as from a misled network.
        lot = torch.rand_like(x[:, :1, :1, :1])
        x = with_row_net_cues(x, torch.where(lot > 0.95, x.roll(1, dims=0), x) * (lot > 0.25))
        x = x * F.dropout(torch.ones_like(x[:, :, :1]), 0.25) + 0.1 * torch.randn_like(x)
        return net.loss(x, wanted[picks], tolerance[picks], label_error)

    return loss


@torch.no_grad()
def _fit_classes(edges: EdgeModel, normaliser: Normaliser, folds: Folds, options: Options) -> None:
    """Set what is simply averaged for each class: its usual length and its prototype."""
    edges.lengths.copy_(_usual_lengths(folds, edges.classes, options))
    descriptions, labels = [], []
    for video in (video for fold in folds for video in fold if len(video.labels)):
        normalised, mask, truth = whole_video_batch(video, normaliser, options)
        descriptions.append(describe_spans(normalised @ edges.feature_sketch, mask.sum(dim=(1, 2)), truth.spans)[0])
        labels.append(truth.labels[0])
    edges.prototypes.fit(torch.cat(descriptions), torch.cat(labels))


def whole_video_batch(video: LabelledVideo, normaliser: Normaliser, options: Options) -> tuple[Tensor, Tensor, Truth]:
    """A batch of one normalised video, as the service would see it."""
    features, grid = resize(video.read(), TimeGrid(1.0, 0.0), options.resize_rows or video.rows)
    batch, mask, truth = collate([View(features, grid.to_rows(video.spans), video.labels)], normaliser.mean.device)
    return normaliser.normalise(batch), mask, truth


def _usual_lengths(folds: Folds, classes: int, options: Options) -> Tensor:
    """[C, 2]: each class's mean log length, and how far a new video's lengths stray from it."""
    videos = [(index, video) for index, fold in enumerate(folds) for video in fold]
    logs = np.log(segment_lengths([video for _, video in videos], options.resize_rows))
    labels = np.concatenate([video.labels for _, video in videos])
    fold_of = np.concatenate([np.full(len(video.labels), index) for index, video in videos])

    def class_means(values: np.ndarray, among: np.ndarray, pull: float) -> np.ndarray:
        """Pulled towards the mean of all classes, as if by `pull` more segments."""
        sums, counts = (np.bincount(labels[among], w, classes) for w in (values[among], None))
        return (sums + pull * values[among].mean()) / (counts + pull)

    everything = np.ones(len(logs), np.bool_)
    misses = np.ones(len(logs))
    for index in range(len(folds) if len(folds) > 1 else 0):
        held = fold_of == index
        misses[held] = logs[held] - class_means(logs, ~held, 0.3)[labels[held]]
    spread = np.maximum(0.85 * np.sqrt(class_means(misses**2, everything, 6)), 0.15)
    return torch.tensor(np.stack([class_means(logs, everything, 0.3), spread], axis=1))
