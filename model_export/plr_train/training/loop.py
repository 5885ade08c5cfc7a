"""Takes a run through its stages, each from its last checkpoint: detectors, edge model, calibration."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from plr.core.errors import SetupError
from plr.settings import Device
from plr_train.data.dataset import Dataset, LabelledVideo
from plr_train.data.folds import Folds, familiar, make_folds, segment_count, without
from plr_train.models.cells import with_cells
from plr_train.models.edges import EdgeModel
from plr_train.models.model import Learner, Model
from plr_train.options import Options
from plr_train.training.calibration import HeldOut, calibrate, hold_out
from plr_train.training.edge_fit import fit_classes, fit_edges
from plr_train.training.run import FORMAT_VERSION, Record, Run
from plr_train.training.schedule import Schedule
from plr_train.training.spec import model_spec
from plr_train.training.trainer import Trainer, part_of

log = logging.getLogger(__name__)

# Takes the stage's name, its steps done and in all, and a note.
Progress = Callable[[str, int, int, str], None]

# Checkpoints are at least this far apart, and take at most a twentieth of the time.
_CHECKPOINT_SECONDS = 5.0
# No further detector is trained for calibration once this many segments are held out.
_ENOUGH_SEGMENTS = 100


def torch_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise SetupError("PLR_DEVICE is cuda, but torch finds no GPU; install its CUDA build, or set PLR_DEVICE=cpu")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def train_run(dataset: Dataset, options: Options, runs: Path, device: Device, progress: Progress) -> Run:
    where = torch_device(device)
    lengths = [np.diff(video.spans) * (options.resize_rows or video.rows) / video.rows for video in dataset.videos]
    options = with_cells(options, np.concatenate(lengths))
    folds = make_folds(dataset.videos, len(dataset.classes))
    spec = model_spec(dataset, options)
    record = Record(
        format_version=FORMAT_VERSION,
        plr_version=version("plr-service"),
        options=options,
        spec=spec,
        folds=len(folds),
        data=dataset.digest,
    )
    run = Run.under(runs, record)
    if run.finished:
        log.info("%s has already been trained on these data and options.", run.folder)
        return run
    run.unfinish()
    log.info("Running on %s, with checkpoints in %s", where, run.folder)

    learner = _train_detector(run, "detector", Trainer(dataset, options, where), progress)
    edges = None if options.method == "paper" else _train_edges(run, learner, dataset, folds, progress)

    def held_out(learner: Learner, index: int, videos: Sequence[LabelledVideo]) -> list[HeldOut]:
        member = None
        if edges is not None:
            member = edges.member(index)
            fit_classes(member, learner.encoder, [*folds[:index], *folds[index + 1 :]], options)
        return hold_out(Model(learner, member), spec, videos)

    fair = familiar(folds)
    for_confidence: list[HeldOut] = []
    for index in sorted(range(len(fair)), key=lambda i: -segment_count(fair[i]))[: options.calibration_folds]:
        if segment_count(fair[index]) and sum(len(item.labels) for item in for_confidence) < _ENOUGH_SEGMENTS:
            others = Trainer(replace(dataset, videos=without(folds, index)), options, where)
            stand_in = _train_detector(run, f"detector-without-fold-{index}", others, progress)
            for_confidence += held_out(stand_in, index, fair[index])

    progress("calibration", 0, 1, "")
    for_edges = for_confidence
    if edges is not None and len(folds) > 1:
        # Given a label, edges do not depend on the detector, so every fold can serve.
        for_edges = [item for index, fold in enumerate(folds) for item in held_out(learner, index, fold)]
    run.finish(*calibrate(for_edges, for_confidence, spec))
    return run


def _train_detector(run: Run, stage: str, trainer: Trainer, progress: Progress) -> Learner:
    steps = trainer.schedule.steps
    if state := run.load(stage):
        trainer.restore(state)
        log.info("Resuming %s at step %d of %d.", stage, trainer.step, steps)
    due = time.monotonic() + _CHECKPOINT_SECONDS
    while trainer.step < steps:
        loss = trainer.advance()
        if trainer.step == steps or time.monotonic() > due:
            began = time.monotonic()
            run.save(stage, trainer.state())
            due = time.monotonic() + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - began))
        progress(stage, trainer.step, steps, f"loss {loss:.2f}")
    return trainer.average


def _train_edges(run: Run, learner: Learner, dataset: Dataset, folds: Folds, progress: Progress) -> EdgeModel:
    options = run.record.options
    torch.manual_seed(options.seed)
    edges = EdgeModel(len(dataset.mean), len(dataset.classes), len(folds)).to(learner.encoder.mean.device)
    done = 0
    if state := run.load("edges"):
        done = int(state["done"])
        edges.load_state_dict(part_of(state, "edges"))
    steps = Schedule.plan(dataset, options).edge_steps
    fits = fit_edges(edges, learner.encoder, folds, options, steps, done, lambda a, b: progress("edges", a, b, ""))
    # With one fold there is nothing to learn from, and calibration will not trust the result.
    for count in fits if len(folds) > 1 else [0]:
        run.save("edges", {"done": torch.tensor(count), **edges.state_dict(prefix="edges.")})
    return edges
