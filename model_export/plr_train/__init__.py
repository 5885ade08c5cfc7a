"""Trains the detector and refiner with torch, and exports them as an ONNX bundle."""

import os
from typing import TYPE_CHECKING

from plr_train.train import train

if TYPE_CHECKING:
    from torch import nn

__all__ = ["load_weights", "train"]


def load_weights(run: str | os.PathLike[str]) -> "nn.Module":
    """The torch networks of a run's folder, or of the model folder that holds it."""
    from plr_train.export import load_weights

    return load_weights(os.fspath(run))
