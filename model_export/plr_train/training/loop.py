"""Takes a run from its last checkpoint to its last step."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

import torch

from plr.core.errors import SetupError
from plr.settings import Device
from plr_train.data.dataset import Dataset
from plr_train.options import Options
from plr_train.training.run import FORMAT_VERSION, Record, Run
from plr_train.training.spec import model_spec
from plr_train.training.trainer import Trainer

log = logging.getLogger(__name__)

Report = Callable[[int, int, str], None]

# Checkpoints are at least this far apart, and take at most a twentieth of the time.
_CHECKPOINT_SECONDS = 5.0


def torch_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise SetupError("PLR_DEVICE is cuda, but torch finds no GPU; install its CUDA build, or set PLR_DEVICE=cpu")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def train_run(dataset: Dataset, options: Options, runs: Path, device: Device, report: Report) -> Run:
    trainer = Trainer(dataset, options, torch_device(device))
    steps = trainer.schedule.steps
    record = Record(
        format_version=FORMAT_VERSION,
        options=options,
        spec=model_spec(dataset, options),
        steps=steps,
        data_digest=dataset.digest,
    )
    run = Run.under(runs, record)
    if state := run.load():
        trainer.restore(state)
        log.info("Resuming %s at step %d of %d.", run.folder, trainer.step, steps)
    else:
        log.info("%d steps on %s, with checkpoints in %s", steps, trainer.device, run.folder)

    due = time.monotonic() + _CHECKPOINT_SECONDS
    while trainer.step < steps:
        loss = trainer.advance()
        if trainer.step == steps or time.monotonic() > due:
            began = time.monotonic()
            run.save(trainer.state())
            due = time.monotonic() + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - began))
        report(trainer.step, steps, f"loss {loss:.2f}")
    return run
