"""Noisy views of training videos: a random crop and time scale, then masking and noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from plr.core.arrays import FloatArray, IntArray
from plr.core.grid import TimeGrid, resize
from plr_train.data.videos import LabelledVideo
from plr_train.options import Options
from plr_train.spans import Truth

_CROP_TRIES = 20


class View(NamedTuple):
    features: FloatArray
    spans: FloatArray
    labels: IntArray
    weights: FloatArray | float = 1.0


def draw_view(video: LabelledVideo, options: Options, rng: np.random.Generator) -> View:
    scale = np.exp(options.time_scaling * np.clip(rng.standard_normal(), -2.5, 2.5))
    if options.resize_rows:
        scale *= options.resize_rows / video.rows
    taken = max(1, round(min(video.rows * rng.uniform(0.9, 1.0), options.crop_rows / scale)))
    lengths = video.spans[:, 1] - video.spans[:, 0]
    for _ in range(_CROP_TRIES):
        first = int(rng.integers(video.rows - taken + 1))
        spans = video.spans.clip(first - 0.5, first + taken - 0.5)
        # A segment counts if half of it is in the crop, or if it fills half of the crop.
        kept = spans[:, 1] - spans[:, 0] >= np.minimum(lengths, taken) / 2
        if kept.any():
            break
    features, grid = resize(video.read(first, taken), TimeGrid(1.0, first), max(1, round(taken * scale)))
    if video.mirror and rng.random() < 0.5:
        features = video.mirror(features)
    kept &= spans[:, 1] > spans[:, 0]
    return View(features, grid.to_rows(spans[kept]), video.labels[kept], (video.weights * kept)[kept])


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work ahead of it."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def collate(views: Sequence[View], device: torch.device, step: int = 1) -> tuple[Tensor, Tensor, Truth]:
    """-> features [B, T, width], mask [B, T, 1] and labels. Rows and labels are padded to a multiple of `step`."""
    counts = max(len(view.features) for view in views), max(1, *(len(view.labels) for view in views))
    rows, most = (-(-count // step) * step for count in counts)
    features, mask = (np.zeros((len(views), rows, width), np.float32) for width in (views[0].features.shape[1], 1))
    spans = np.tile(np.array([0, 8], np.float32), (len(views), most, 1))
    labels, real = np.zeros((len(views), most), np.int64), np.zeros((len(views), most), np.bool_)
    weights = np.zeros((len(views), most), np.float32)
    for index, view in enumerate(views):
        own = index, slice(len(view.labels))
        spans[own], labels[own], real[own], weights[own] = view.spans, view.labels, True, view.weights
        features[index, : len(view.features)], mask[index, : len(view.features)] = view.features, 1
    truth = Truth(*(on_device(array, device) for array in (spans, labels, real, weights)))
    return on_device(features, device), on_device(mask, device), truth


def restyle(normalised: Tensor, gain: float, bias: Tensor) -> Tensor:
    """Give each channel of each video a random gain and its `bias`, as another camera or person would."""
    return normalised * (gain * torch.randn_like(normalised[:, :1])).exp() + bias


def corrupt(normalised: Tensor, options: Options) -> Tensor:
    """Add noise, then blank random channels and rows. Blank means the training mean."""
    if options.feature_noise:
        normalised = normalised + options.feature_noise * torch.randn_like(normalised)
    channels = F.dropout(torch.ones_like(normalised[:, :1]), options.channel_dropout)
    return normalised * channels * (torch.rand_like(normalised[..., :1]) >= options.time_mask)
