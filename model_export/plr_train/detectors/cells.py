"""BMN's unit of time: a cell of one or more rows, sized so that its map holds the segments being learnt."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from plr.core.arrays import FloatArray
from plr.engine.manifest import Decoding, Windowing
from plr_train.options import Options

# The rest are found shortened. Covering them too would coarsen the cells for all the others.
_COVERED = 0.98
_WINDOW_CELLS = 512
# What the convolutions and the interpolation see beyond a span's context, rounded up.
_SLACK_CELLS = 8


def with_cells(options: Options, lengths: FloatArray) -> Options:
    """Options whose `cell_rows` is set, if BMN needs it, from the labelled segments' lengths in the model's rows."""
    if options.detector != "bmn" or options.cell_rows:
        return options
    # Training never shows a segment longer than a crop.
    longest = min(float(np.quantile(lengths, _COVERED)), options.crop_rows)
    return options.model_copy(update={"cell_rows": max(1, math.ceil(longest / options.durations))})


def cell_rows(options: Options) -> int:
    if options.cell_rows is None:
        raise ValueError("BMN needs cell_rows; fit it to the labels with with_cells")
    return options.cell_rows


def context_cells(options: Options) -> int:
    """The longest span's context on one side."""
    return math.ceil(options.durations / 2)


def decoding_of(options: Options) -> Decoding:
    """BMN's windows begin on a cell and overlap by all that a score depends on, so they change no result."""
    size, margin = cell_rows(options), context_cells(options) + _SLACK_CELLS
    windowing = Windowing(rows=_WINDOW_CELLS * size, before=margin * size, after=(options.durations + margin) * size)
    return options.decoding.model_copy(update={"classless": True, "windowing": windowing})


def pool(x: Tensor, mask: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The mean of each cell's real rows, and the cells' mask. The last cell may be part full."""
    if size == 1:
        return x * mask, mask
    both = F.pad(torch.cat([x * mask, mask], dim=2), (0, 0, 0, size - 1))
    means = F.avg_pool1d(both.transpose(1, 2), size).transpose(1, 2)
    return means[..., :-1] / means[..., -1:].clamp(min=1 / size), mask[:, ::size]
