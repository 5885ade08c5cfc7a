"""Takes a run through its stages, each resumed: families, detector, edge model, student, edge model, calibration."""

import logging
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from plr.core.errors import SetupError
from plr.core.progress import Progress
from plr.engine.manifest import ModelSpec, Synthesis
from plr.schemas.records import Policy
from plr.settings import Device
from plr.timeline.decoders import learn_class_priors
from plr_train.data.dataset import Dataset
from plr_train.data.videos import Folds, make_folds
from plr_train.model import DETECTORS, Learner, Model
from plr_train.options import Options
from plr_train.refiner.edges import EdgeModel
from plr_train.refiner.evidence import ROW_REACH
from plr_train.refiner.plsr import NOISE_SHAPE
from plr_train.stages.calibration import IN_CONTEXT, calibrate, uncalibrated
from plr_train.stages.edge_calibration import choose_evidence_scale
from plr_train.stages.edge_fit import train_edge_model
from plr_train.stages.families import weigh_families
from plr_train.stages.held_out import HeldOut, hold_out, hold_out_for_confidence
from plr_train.stages.run import FORMAT_VERSION, STUDENT_EDGES, Run, RunConfig
from plr_train.stages.schedule import Schedule
from plr_train.stages.teacher import PseudoLabels, Teacher, are_exclusive
from plr_train.stages.trainer import Trainer, Training

log = logging.getLogger(__name__)


def torch_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise SetupError("PLR_DEVICE is cuda, but torch finds no GPU; install its CUDA build, or set PLR_DEVICE=cpu")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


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
    run.finish(_train_stages(Training(run, dataset, folds, where, progress)))
    return run


def _train_stages(training: Training) -> ModelSpec:
    training, families, mirrors = weigh_families(training)
    dataset, config, device = training.dataset, training.run.config, training.device
    options, spec = config.options, config.spec
    learner = training.fit("detector", Trainer(dataset, Schedule.plan(dataset, options), device))

    # The paper ranks each detection by itself.
    context = {"in_context": IN_CONTEXT if options.refiner == "edges" and are_exclusive(dataset.videos) else None}
    spec = spec.model_copy(update={"calibration": spec.calibration.model_copy(update=context)})
    fold_edges, for_edges = dict[int, EdgeModel](), list[HeldOut]()
    torch.manual_seed(options.seed)
    # The paper's refiner is measured but never held back, or it would not be the paper's.
    if edges := config.new_edge_model(learner):
        fold_edges = train_edge_model(training, "edges", edges, learner.encoder)
        spec, for_edges = _with_evidence_scale(training, "edges", learner, fold_edges, spec)

    pseudo_labels = PseudoLabels.none()
    if config.last_stage == "student":
        schedule = Schedule.plan_student(dataset, options)
        if (seen := int(schedule.steps * schedule.batch_size * schedule.share)) < schedule.unlabelled:
            log.warning("%d steps reach only %d of the unlabelled videos; raise student_steps.", schedule.steps, seen)
        student = Trainer(dataset, schedule, device, Teacher(dataset, options, spec, edges), learner)
        learner, pseudo_labels = training.fit("student", student), student.pseudo_labels

    sure = pseudo_labels.videos[pseudo_labels.weights > 0]
    if edges and fold_edges and len(sure) and options.plsr_self_training:
        videos = [pseudo_labels.video(dataset, index) for index in np.unique(sure).tolist()]
        fold_edges = train_edge_model(training, STUDENT_EDGES, edges, learner.encoder, videos)
        spec, for_edges = _with_evidence_scale(training, STUDENT_EDGES, learner, fold_edges, spec)

    final = Teacher(dataset, options, spec, edges, fixed=learner)
    for_confidence = hold_out_for_confidence(training, final, len(sure), fold_edges)
    training.progress("calibration", 0, 1, "")
    spec = calibrate(for_edges, for_confidence, spec)
    report = spec.report and spec.report.model_copy(
        update={"families": families, "mirrors": mirrors, "label_error": dataset.label_error}
    )
    return spec.model_copy(update={"report": report})


def _with_evidence_scale(
    training: Training, stage: str, learner: Learner, fold_edges: dict[int, EdgeModel], spec: ModelSpec
) -> tuple[ModelSpec, list[HeldOut]]:
    """The scale is chosen once, and kept with the edge model -> also the videos that it is chosen on"""
    training.progress("edge calibration", 0, 1, "")
    # Given a label, edges do not depend on the detector, so every fold can serve.
    untested, state, held = training.run.config.spec, training.run.load(stage), list[HeldOut]()
    for index, member in fold_edges.items():
        held += hold_out(Model(learner, member), untested, training.folds, index)
    if "evidence_scale" not in state:
        state["evidence_scale"] = torch.tensor(
            choose_evidence_scale(held, only_usual=bool(training.dataset.label_error)), dtype=torch.float64
        )
        training.run.save(stage, state)
    calibration = spec.calibration.model_copy(update={"evidence_scale": float(state["evidence_scale"])})
    return spec.model_copy(update={"calibration": calibration}), held


def plan_run(dataset: Dataset, options: Options, runs: Path) -> tuple[Run, Folds]:
    """Settle the options that depend on the data, and find the run's folder."""
    options = DETECTORS[options.detector].settle_options(options, dataset)
    if options.ema is None:
        few = 2 * len(dataset.videos) < len(dataset.unlabelled)
        options = options.model_copy(update={"ema": 0.995 if few else 0.999})
    folds = make_folds(dataset.videos, len(dataset.classes))
    config = RunConfig(
        format_version=FORMAT_VERSION,
        plr_version=version("plr-service"),
        options=options,
        spec=model_spec(dataset, options),
        folds=len(folds),
        data=dataset.digest,
        unlabelled_data=dataset.unlabelled_digest,
    )
    return Run.open(runs, config), folds


def model_spec(dataset: Dataset, options: Options) -> ModelSpec:
    calibration, votes = uncalibrated(options.refiner), options.votes or 1
    class_priors = learn_class_priors(video.segments(dataset.grid, dataset.classes) for video in dataset.videos)
    return ModelSpec(
        detector=options.detector,
        method=options.method,
        classes=tuple(dataset.classes),
        width=len(dataset.mean),
        grid=dataset.grid,
        video_spec=dataset.video_spec,
        signal_spec=dataset.signal_spec,
        pose_spec=dataset.pose_spec,
        columns=dataset.columns,
        grid_rule=dataset.grid_rule,
        classifiers=options.classifiers,
        resize_rows=options.resize_rows,
        encoder_reach=None if options.position_encoding else max(2 + 2 * (options.windows[0] // 2 + 1), ROW_REACH),
        decoding=DETECTORS[options.detector].decoding(options),
        synthesis=Synthesis(votes=votes, jitter=options.vote_jitter, noise=options.vote_noise, noise_shape=NOISE_SHAPE),
        calibration=calibration,
        policy=Policy(decoder="detections", habits=class_priors, min_confidence=calibration.min_confidence),
        training_ids=tuple(video.name for video in dataset.videos),
        unlabelled_ids=tuple(video.name for video in dataset.unlabelled),
    )
