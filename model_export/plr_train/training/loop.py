"""Takes a run through its stages, each from its last checkpoint: detectors, edge model, calibration."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from plr.core.errors import SetupError
from plr.engine.manifest import ModelSpec
from plr.settings import Device
from plr_train.data.dataset import Dataset, LabelledVideo
from plr_train.data.folds import Folds, make_folds, without
from plr_train.models.edges import EdgeModel
from plr_train.models.model import Learner, Model
from plr_train.options import Options
from plr_train.training.calibration import HeldOut, calibrate, hold_out
from plr_train.training.edge_fit import edge_steps, fit_edges, usual_lengths
from plr_train.training.run import FORMAT_VERSION, Record, Run
from plr_train.training.schedule import Schedule
from plr_train.training.spec import model_spec
from plr_train.training.trainer import Trainer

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
    folds = make_folds(dataset.videos, len(dataset.classes))
    spec = model_spec(dataset, options)
    record = Record(format_version=FORMAT_VERSION, options=options, spec=spec, folds=len(folds), data=dataset.digest)
    run = Run.under(runs, record)
    if run.finished:
        log.info("%s has already been trained on these data and options.", run.folder)
        return run
    run.unfinish()
    log.info("Running on %s, with checkpoints in %s", where, run.folder)

    learner = _train_detector(run, "detector", Trainer(dataset, options, where), progress)
    edges = None if options.method == "paper" else _train_edges(run, learner, dataset, folds, progress)
    for_edges: list[HeldOut] = []
    for_confidence: list[HeldOut] = []
    for index, videos in _calibration_folds(folds, options):
        others = replace(dataset, videos=without(folds, index))
        stand_in = _train_detector(run, f"detector-without-fold-{index}", Trainer(others, options, where), progress)
        for_confidence += _held_out(stand_in, edges, folds, index, videos, spec, options)
    progress("calibration", 0, 1, "")
    if edges is None:
        for_edges = for_confidence
    elif len(folds) > 1:
        # Given a label, edges do not depend on the detector, so every fold can serve.
        for index, fold in enumerate(folds):
            for_edges += _held_out(learner, edges, folds, index, fold, spec, options)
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
    if state := run.load("edges"):
        edges.load_state_dict(state)
        return edges
    if len(folds) > 1:
        steps = options.edge_steps or min(Schedule.plan(dataset, options).steps // 2 + 1, 600)
        total = edge_steps(steps, len(folds))
        done = iter(range(1, total + 1))
        fit_edges(edges, learner.encoder, folds, options, steps, lambda: progress("edges", next(done), total, ""))
    run.save("edges", edges.state_dict())
    return edges


def _calibration_folds(folds: Folds, options: Options) -> list[tuple[int, list[LabelledVideo]]]:
    """Folds to train a detector without, each with its videos whose classes that detector will have seen."""
    usable = []
    for index, fold in enumerate(folds if len(folds) > 1 else []):
        seen = np.concatenate([video.labels for video in without(folds, index)])
        usable.append((index, [v for v in fold if np.isin(v.labels, seen).sum() >= 0.75 * len(v.labels)]))
    chosen, segments = [], 0
    for index, videos in sorted(usable, key=lambda item: -_segments(item[1]))[: options.calibration_folds]:
        if segments < _ENOUGH_SEGMENTS and _segments(videos):
            chosen.append((index, videos))
            segments += _segments(videos)
    return chosen


def _segments(videos: Sequence[LabelledVideo]) -> int:
    return sum(len(video.labels) for video in videos)


def _held_out(
    learner: Learner,
    edges: EdgeModel | None,
    folds: Folds,
    index: int,
    videos: Sequence[LabelledVideo],
    spec: ModelSpec,
    options: Options,
) -> list[HeldOut]:
    if edges is not None:
        edges = edges.member(index)
        edges.lengths.copy_(usual_lengths([*folds[:index], *folds[index + 1 :]], edges.classes, options))
    return hold_out(Model(learner, edges), spec, videos)
