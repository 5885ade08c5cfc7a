"""How much a model is to use each family of a video's features, and whether it learns from mirror images too.

With few labels, a network learns from hundreds of appearance values who is in the picture, and not what they do. So
those are cut down to their main directions, and a family is let in only as far as it helps on held-out videos.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from plr.core.arrays import FloatArray
from plr_train.data.dataset import Dataset
from plr_train.data.videos import LabelledVideo, without
from plr_train.model import Normaliser
from plr_train.refiner.evidence import RowNet, class_shares
from plr_train.stages.edge_fit import optimise, row_loss, whole_video_batch
from plr_train.stages.run import part_of
from plr_train.stages.schedule import Schedule
from plr_train.stages.trainer import Training, seed_torch

# How a family is used: in so many of its main directions, or with None as it is, and at this weight.
_Use = tuple[int | None, float]
_Blend = Mapping[str, _Use]

_MOTION: _Blend = {"motion": (None, 1.0)}
# Each use is tried if the one before it has helped.
_STEPS_UP: dict[str, list[_Use]] = {"appearance": [(32, 0.3), (32, 1.0), (128, 1.0)], "scene": [(16, 0.3), (16, 1.0)]}
# Trials that differ in nothing that matters score about this far apart. The scene has to gain more: held-out videos
# often share a room with the others, and new ones may not.
_LEAST_GAIN, _LEAST_SCENE_GAIN = 0.01, 0.02
_TRIAL_STEPS, _VIDEOS_A_FOLD = 120, 12
# The main directions are found in this many videos, and this many rows of each. Most of each video's mean is taken
# away first, as what changes within a video says more about actions than what differs between videos.
_SAMPLED_VIDEOS, _SAMPLED_ROWS, _OWN_MEAN_SHARE = 128, 64, 0.7


def weigh_families(training: Training) -> tuple[Training, dict[str, float], bool]:
    """-> the training as it is to go on, the weights, and whether it mirrors. They are chosen once, and then kept."""
    dataset = training.dataset
    if not dataset.video_spec or not dataset.video_spec.motion:
        return training, {}, False
    if not (state := training.run.load("families")):
        training.run.save("families", state := _choose(training, dataset.video_spec.families))
    weights = {name: round(float(weight), 3) for name, weight in sorted(part_of(state, "weights").items())}
    training = replace(training, dataset=replace(dataset, projection=state["projection"].numpy()))
    return _mirrored(training) if state["mirrors"] else training, weights, bool(state["mirrors"])


def _choose(training: Training, families: Mapping[str, slice]) -> dict[str, Tensor]:
    project, mirrors = _projector(training.dataset, families), False
    if len(training.folds) > 1:
        plain, mirrored = (_held_out_overlap(t, project(_MOTION), _MOTION) for t in (training, _mirrored(training)))
        # Mirroring is kept unless it harms, as new videos may well show the other side.
        if mirrors := mirrored > plain - _LEAST_GAIN:
            training = _mirrored(training)
        start = mirrored if mirrors else plain
        blend = _best_blend(families, start, lambda blend: _held_out_overlap(training, project(blend), blend))
    else:
        blend = {**_MOTION, **{name: _STEPS_UP[name][0] for name in families.keys() & {"appearance"}}}
    weights = {f"weights.{name}": torch.tensor(blend.get(name, (0, 0.0))[1]) for name in families}
    return {"projection": torch.from_numpy(project(blend)), "mirrors": torch.tensor(mirrors), **weights}


def _mirrored(training: Training) -> Training:
    # OpenCV is slow to import.
    from plr.inputs.video.motion import mirrored

    def each(videos: Sequence[LabelledVideo]) -> list[LabelledVideo]:
        return [replace(video, mirror=mirrored) for video in videos]

    dataset = replace(
        training.dataset, videos=each(training.dataset.videos), unlabelled=each(training.dataset.unlabelled)
    )
    return replace(training, dataset=dataset, folds=list(map(each, training.folds)))


def _best_blend(families: Mapping[str, slice], motion_score: float, score: Callable[[_Blend], float]) -> _Blend:
    best, best_score = _MOTION, motion_score
    for name, uses in _STEPS_UP.items():
        least = _LEAST_SCENE_GAIN if name == "scene" else _LEAST_GAIN
        for use in uses if name in families else ():
            if (found := score(blend := {**best, name: use})) < best_score + least:
                break
            best, best_score = blend, found
    still = {name: use for name, use in best.items() if name != "motion"}
    return still if still and score(still) > best_score + _LEAST_GAIN else best


def _projector(dataset: Dataset, families: Mapping[str, slice]) -> Callable[[_Blend], FloatArray]:
    """-> what gives a blend's matrix [width, used width], for standardised features"""
    videos, standardise, samples = [*dataset.videos, *dataset.unlabelled], Normaliser(dataset.mean, dataset.std), []
    for video in videos[:: math.ceil(len(videos) / _SAMPLED_VIDEOS)]:
        rows = np.unique(np.linspace(0, video.rows - 1, _SAMPLED_ROWS).astype(int)).tolist()
        samples.append(standardise.normalise(torch.from_numpy(np.vstack([video.read(row, 1) for row in rows]))))
    whole, centred = torch.cat(samples), torch.cat([rows - _OWN_MEAN_SHARE * rows.mean(dim=0) for rows in samples])

    @cache
    def directions(name: str) -> Tensor:
        own = centred[:, families[name]]
        main = torch.linalg.eigh(own.T @ own).eigenvectors.flip(1)
        # A direction in which nothing varies stays small.
        return main / (whole[:, families[name]] @ main).std(dim=0, correction=0).clamp(min=0.1)

    def project(blend: _Blend) -> FloatArray:
        identity = torch.eye(len(dataset.mean))
        parts = []
        for name, (count, weight) in blend.items():
            own = identity[:, families[name]]
            parts.append(weight * (own if count is None else own @ directions(name)[:, :count]))
        return torch.cat(parts, dim=1).numpy()

    return project


def _held_out_overlap(training: Training, projection: FloatArray, blend: _Blend) -> float:
    """How well briefly trained row networks' chances overlap the labels: the mean over the classes, from 0 to 1."""
    dataset, options, folds = training.dataset, training.run.config.options, training.folds
    normaliser = Normaliser(dataset.mean, dataset.std, projection).to(training.device)
    steps, classes = min(Schedule.plan(dataset, options).edge_steps, _TRIAL_STEPS), len(dataset.classes)
    both, either = torch.zeros(2, classes, device=training.device)
    for index, fold in enumerate(folds):
        training.progress("weighing features", index, len(folds), ", ".join(blend))
        seed_torch(rng := np.random.default_rng([options.seed, 7, index]))
        net = RowNet(projection.shape[1], classes).to(training.device)
        for _ in optimise(net, row_loss(net, normaliser, without(folds, index), options, rng), steps):
            pass
        with torch.no_grad():
            for video in fold[:: math.ceil(len(fold) / _VIDEOS_A_FOLD)]:
                normalised, mask, truth = whole_video_batch(video, normaliser, options)
                chances = net(normalised, mask)[0].softmax(dim=2)[0, :, :-1]
                shares = class_shares(truth, mask.shape[1], classes)[0, :, :-1]
                both += torch.minimum(chances, shares).sum(dim=0)
                either += torch.maximum(chances, shares).sum(dim=0)
    return float((both / either.clamp(min=1e-6)).mean())
