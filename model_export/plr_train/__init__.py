"""Trains the detector and refiner with torch, and exports them as an ONNX bundle. Also cleans sets of labels."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from plr_train.cleaning.clean import clean
from plr_train.train import train

if TYPE_CHECKING:
    from torch import nn

__all__ = ["clean", "load_weights", "train"]


def load_weights(run: str | os.PathLike[str]) -> "nn.Module":
    """A finished run's torch networks, on the CPU and in evaluation mode. For a model, those that it was made from."""
    from plr_train.model import Model
    from plr_train.stages.run import Run, load_parts

    return Model(*load_parts(Run.find(Path(run), as_exported=True)))
