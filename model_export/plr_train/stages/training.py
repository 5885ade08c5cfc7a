"""A run in progress: what its stages share, and the loop that takes a detector through one with checkpoints."""

import logging
import time
from dataclasses import dataclass, field

import numpy as np
import torch

from plr.core.files import write_file
from plr.core.progress import Progress
from plr.metrics.plots import save_curves
from plr_train.data.dataset import Dataset
from plr_train.data.folds import Folds
from plr_train.model import Learner
from plr_train.stages.run import Run
from plr_train.stages.trainer import Metrics, Trainer

log = logging.getLogger(__name__)

# Checkpoints are at least this far apart, and take at most a twentieth of the time.
_CHECKPOINT_SECONDS = 5.0
_LOGGED_STAGES = "detector", "student"


@dataclass(frozen=True)
class Training:
    run: Run
    dataset: Dataset
    folds: Folds
    device: torch.device
    progress: Progress
    _histories: dict[str, list[Metrics]] = field(default_factory=dict)

    def fit(self, stage: str, trainer: Trainer) -> Learner:
        """Train from the stage's last checkpoint to its end -> the moving average of the weights"""
        steps = trainer.schedule.steps
        if state := self.run.load(stage):
            trainer.restore(state)
            log.info("Resuming %s at step %d of %d.", stage, trainer.step, steps)
        due = time.monotonic() + _CHECKPOINT_SECONDS
        while trainer.step < steps:
            loss = trainer.advance()
            if trainer.step == steps or time.monotonic() >= due:
                began = time.monotonic()
                self.run.save(stage, trainer.state())
                self._write_metrics(stage, trainer, curves=False)
                due = time.monotonic() + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - began))
            self.progress(stage, trainer.step, steps, f"loss {loss:.2f}")
        self._write_metrics(stage, trainer, curves=True)
        return trainer.average

    def _write_metrics(self, stage: str, trainer: Trainer, *, curves: bool) -> None:
        """Written whole from the history in the checkpoints, so a resumed run neither repeats nor skips a step."""
        if stage not in _LOGGED_STAGES:
            return
        self._histories[stage] = trainer.history
        lines = [",".join(["stage", "step", *Metrics._fields])]
        for name, history in self._histories.items():
            lines += [",".join([name, str(step), *map("{:.6g}".format, row)]) for step, row in enumerate(history, 1)]
        write_file(self.run.folder / "metrics.csv", "".join(f"{line}\n" for line in lines).encode())
        if curves:
            tables = {name: np.array(history) for name, history in self._histories.items()}
            save_curves(self.run.folder / "curves.png", Metrics._fields, tables)
