"""A training step at the thumos14 size, from the files to the moving average."""

import numpy as np
import torch

import peers
from plr.cli.options import parse_changes
from plr.settings import Settings
from plr_train.data.videos import LabelledVideo
from plr_train.options import Options
from plr_train.stages.loop import torch_device
from plr_train.stages.schedule import Schedule
from plr_train.stages.trainer import Trainer
from workloads import CLASSES, in_turns, show


def train(work, arguments):
    videos = []
    for index, rows in enumerate(work.lengths(arguments.videos)):
        np.save(path := work.folder / f"train-{index}.npy", work.features(rows))
        spans = work.spans(rows, rows // 100)
        videos.append(LabelledVideo(str(index), path, rows, spans, work.rng.integers(len(CLASSES), size=len(spans))))
    dataset, device = work.dataset(videos), torch_device(Settings.load().device)
    options = Options.preset("thumos14", **{"ema": 0.999} | parse_changes(arguments.set))
    trainer = Trainer(dataset, Schedule.plan(dataset, options), device)

    def finished(step):
        return lambda indices: (step(indices), device.type == "cuda" and torch.cuda.synchronize())

    steps = {"plr": lambda _: trainer.advance(), "peer": peers.training_step(trainer, arguments.reference)}
    # One epoch is timed. A GPU has one before it, in which to compile.
    epoch = len(videos) // 2
    warm_up = epoch if device.type == "cuda" or options.compile else 1
    batches = [trainer.schedule.batch(step)[0] for step in range(warm_up + epoch)]
    times = in_turns({name: finished(step) for name, step in steps.items()}, batches, warm_up)
    show(f"mean of {epoch} steps of 2 videos on {device}", times, "peer", np.mean)
