"""Takes a run through its stages, each from its last checkpoint: detector, edge model, student, calibration."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from plr.core.errors import SetupError
from plr.core.progress import Progress
from plr.settings import Device
from plr_train.data.dataset import Dataset
from plr_train.data.folds import Folds, familiar, make_folds
from plr_train.data.video import LabelledVideo, segment_lengths
from plr_train.detectors.cells import with_cells
from plr_train.model import Learner, Model, as_exported
from plr_train.options import Options
from plr_train.precision import other_precisions
from plr_train.refiner.edges import EdgeModel
from plr_train.stages.calibration import HeldOut, calibrate, choose_evidence_scale, hold_out, some_of
from plr_train.stages.edge_fit import fit_classes, fit_edges
from plr_train.stages.history import write_history
from plr_train.stages.holdout_detectors import left_out, train_stand_in
from plr_train.stages.int8_check import check_int8
from plr_train.stages.record_fit import fit_runs, fit_timeline, under
from plr_train.stages.run import FORMAT_VERSION, Record, Run
from plr_train.stages.schedule import Schedule
from plr_train.stages.spec import model_spec
from plr_train.stages.teacher import Teacher
from plr_train.stages.trainer import Trainer, part_of

log = logging.getLogger(__name__)

# Checkpoints are at least this far apart, and take at most a twentieth of the time.
_CHECKPOINT_SECONDS = 5.0
# No further detector is trained for calibration once this many segments are held out.
_ENOUGH_SEGMENTS = 100


def torch_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise SetupError("PLR_DEVICE is cuda, but torch finds no GPU; install its CUDA build, or set PLR_DEVICE=cpu")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def plan_run(dataset: Dataset, options: Options, runs: Path) -> tuple[Run, Folds]:
    """Settle the options that depend on the data, and find the run's folder."""
    options = with_cells(options, segment_lengths(dataset.videos, options.resize_rows))
    if options.ema is None:
        few = 2 * len(dataset.videos) < len(dataset.unlabelled)
        options = options.model_copy(update={"ema": 0.995 if few else 0.999})
    folds = make_folds(dataset.videos, len(dataset.classes))
    record = Record(
        format_version=FORMAT_VERSION,
        plr_version=version("plr-service"),
        options=options,
        spec=model_spec(dataset, options),
        folds=len(folds),
        data=dataset.digest,
        unlabelled_data=dataset.unlabelled_digest,
    )
    return Run.under(runs, record), folds


def train_run(dataset: Dataset, options: Options, runs: Path, device: Device, progress: Progress) -> Run:
    where = torch_device(device)
    run, folds = plan_run(dataset, options, runs)
    if dataset.frame_encoder:
        run.keep_frame_encoder(dataset.frame_encoder)
    if run.finished:
        log.info("%s has already been trained on these data and options.", run.folder)
        return run
    run.unfinish()
    run.share_first_stage()
    log.info("Running on %s, with checkpoints in %s", where, run.folder)
    options, spec = run.record.options, run.record.spec

    logged = {"detector": Trainer(dataset, Schedule.plan(dataset, options), where)}
    learner = _train_detector(run, "detector", logged["detector"], progress, logged)
    edges = None if options.refiner == "paper" else _train_edges(run, learner, dataset, folds, progress)

    def member(index: int) -> EdgeModel | None:
        """The edge model as it would be without this fold."""
        if edges is None:
            return None
        alone = edges.member(index)
        fit_classes(alone, learner.encoder, [*folds[:index], *folds[index + 1 :]], options)
        return alone

    def held_out(learner: Learner, index: int, videos: Sequence[LabelledVideo]) -> list[HeldOut]:
        return hold_out(Model(learner, member(index)), spec, videos)

    def train_without(group: list[int], part: str, trainer: Trainer) -> Learner:
        return _train_detector(run, f"detector-without-fold-{'-'.join(map(str, group))}-{part}", trainer, progress)

    # The paper's form is measured but always trusted, or it would not be the paper's.
    for_edges: list[HeldOut] = []
    if edges is not None:
        progress("edge calibration", 0, 1, "")
        # Given a label, edges do not depend on the detector, so every fold can serve.
        for index, fold in enumerate(folds if len(folds) > 1 else []):
            for_edges += held_out(learner, index, fold)
        calibration = spec.calibration.model_copy(update={"evidence_scale": _trust(run, for_edges)})
        spec = spec.model_copy(update={"calibration": calibration})

    teacher = Teacher(dataset, options, spec, edges)
    if run.record.last_stage == "student":
        schedule = Schedule.plan_student(dataset, options)
        if (seen := int(schedule.steps * schedule.batch_size * schedule.share)) < schedule.unlabelled:
            log.warning("%d steps reach only %d of the unlabelled videos; raise student_steps.", schedule.steps, seen)
        logged["student"] = student = Trainer(dataset, schedule, where, teacher, learner)
        learner = _train_detector(run, "student", student, progress, logged)

    fair = familiar(folds)
    for_confidence: list[HeldOut] = []
    for_int8: list[tuple[Model, Sequence[LabelledVideo]]] = []
    for group in left_out(fair, logged[run.record.last_stage]):
        if sum(len(item.labels) for item in for_confidence) < _ENOUGH_SEGMENTS:
            others = [video for index, fold in enumerate(folds) if index not in group for video in fold]
            final = replace(teacher, fixed=learner)
            other = train_stand_in(others, final, member(group[0]), where, partial(train_without, group))
            for_confidence += [item for index in group for item in held_out(other, index, fair[index])]
            if "int8" in other_precisions(options):
                unseen = some_of([video for index in group for video in fair[index]])
                for_int8.append((as_exported(other, member(group[0]), options), unseen))

    progress("calibration", 0, 1, "")
    spec = spec.model_copy(update={"policy": fit_runs(for_confidence, spec)})
    calibration, report = calibrate(for_edges or for_confidence, under(spec, for_confidence), spec)
    spec = spec.model_copy(update={"calibration": calibration})
    policy, records = fit_timeline(for_confidence, spec)
    report = report.model_copy(update={"int8": check_int8(for_int8, spec), "records": records})
    run.finish(spec.model_copy(update={"policy": policy, "report": report}))
    return run


def _train_detector(
    run: Run, stage: str, trainer: Trainer, progress: Progress, logged: Mapping[str, Trainer] | None = None
) -> Learner:
    """`logged` holds the stages that make up the run's metrics, if this is one of them."""

    def write_metrics(*, curves: bool) -> None:
        if logged:
            write_history(run.folder, {name: each.history for name, each in logged.items()}, curves=curves)

    steps = trainer.schedule.steps
    if state := run.load(stage):
        trainer.restore(state)
        log.info("Resuming %s at step %d of %d.", stage, trainer.step, steps)
    due = time.monotonic() + _CHECKPOINT_SECONDS
    while trainer.step < steps:
        loss = trainer.advance()
        if trainer.step == steps or time.monotonic() >= due:
            began = time.monotonic()
            run.save(stage, trainer.state())
            write_metrics(curves=False)
            due = time.monotonic() + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - began))
        progress(stage, trainer.step, steps, f"loss {loss:.2f}")
    write_metrics(curves=True)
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


def _trust(run: Run, held: Sequence[HeldOut]) -> float:
    """Chosen once, and kept with the edge model."""
    state = run.load("edges") or {}
    if "trust" not in state:
        state["trust"] = torch.tensor(choose_evidence_scale(held), dtype=torch.float64)
        run.save("edges", state)
    return float(state["trust"])
