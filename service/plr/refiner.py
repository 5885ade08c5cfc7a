"""The public way to run a model in this process."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from plr.calls import TaskCalls
from plr.core.errors import InputError
from plr.engine.bundle import Bundle
from plr.engine.model import Model
from plr.engine.untrained import Opened
from plr.inputs.kinds import ArrayRecording
from plr.schemas.base import parse
from plr.schemas.inputs import GridOptions, InputOptions, refuse_grid_alone
from plr.schemas.records import Timeline
from plr.schemas.tasks import Reply, Task
from plr.settings import Compute, Device, Settings
from plr.tasks import run


class Refiner(Model, TaskCalls):
    """A loaded model. `Refiner()` has none, and can only refine. Its methods may be called from several threads."""

    def __init__(self, bundle: Bundle | None = None, compute: Compute | None = None) -> None:
        super().__init__(bundle, compute or Compute())

    @classmethod
    def load(cls, model: str | os.PathLike[str] | None = None, device: Device | None = None) -> "Refiner":
        """Open a bundle, if one is given, to run as the PLR_* settings say. `device` overrides PLR_DEVICE."""
        settings = Settings.load() if device is None else Settings.load(device=device)
        return cls(None if model is None else Bundle.read(Path(model)), settings.compute)

    def open(self, features: ArrayLike, **grid: float | None) -> Opened:
        """As `encode`, but each row is encoded when a call first needs it, so `features` must not change meanwhile."""
        return self.opened(ArrayRecording(features, InputOptions.of(parse(GridOptions, grid))))

    def encode(self, features: ArrayLike, **grid: float | None) -> Opened:
        """Do the costly part once. The result replaces `features` in any call."""
        (video := self.open(features, **grid)).latent.whole()
        return video

    def _run(self, task: Task, features: Any, grid: InputOptions) -> Reply | Timeline:
        if features is not None and not isinstance(features, Opened):
            return run(task, ArrayRecording(features, grid), self)
        if features and grid.given():
            raise InputError("an encoded video has its time grid already; give rate and offset to encode()")
        refuse_grid_alone(grid, features)
        return run(task, features, self)
