"""The costly part of a training step, in the quickest form that the options and the device allow."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from plr_train.detectors.classifiers import WindowClassifiers
from plr_train.layers import unpadded
from plr_train.model import Learner
from plr_train.options import Options
from plr_train.precision import with_short_floats
from plr_train.spans import Truth
from plr_train.winograd import with_winograd

# A compiled step is specialised to its shapes, so it gets this many lengths.
_LENGTHS = 3

# Takes normalised features, their mask and the truth. Returns the latent and the detector's loss.
Forward = Callable[[Tensor, Tensor, Truth], tuple[Tensor, Tensor]]


def quickened(model: Learner, options: Options, device: torch.device) -> Learner:
    """With the same weights under the same names."""
    if options.precision == "bfloat16":
        return with_short_floats(model, torch.bfloat16)
    return with_winograd(model) if device.type == "cpu" else model


def padding_step(options: Options) -> int:
    # Rounding can make a view one row longer than a crop.
    return math.ceil((options.crop_rows + 1) / _LENGTHS) if options.compile else 1


def forward_of(model: Learner, options: Options, device: torch.device) -> Forward:
    def forward(normalised: Tensor, mask: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
        parts = [model.encoder.embed(normalised[part], mask[part]) for part in unpadded(mask, options.width)]
        latent = torch.cat([F.pad(part, (0, 0, 0, mask.shape[1] - part.shape[1])) for part in parts])
        # Window classifiers do not read the latent, and have a batch of their own.
        if isinstance(model.detector, WindowClassifiers):
            return latent, latent.new_zeros(())
        return latent, model.detector.loss(latent, mask, truth)

    if options.compile:
        return torch.compile(forward, dynamic=False, mode="reduce-overhead" if device.type == "cuda" else None)
    return forward
