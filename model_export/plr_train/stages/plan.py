"""What a run's data and options mean: its folds, its folder, and the model's spec before calibration."""

from importlib.metadata import version
from pathlib import Path

from plr.engine.manifest import ModelSpec, Synthesis
from plr.schemas.records import Policy
from plr.timeline.class_priors import learn_class_priors
from plr_train.data.dataset import Dataset
from plr_train.data.folds import Folds, make_folds
from plr_train.model import DETECTORS
from plr_train.options import Options
from plr_train.refiner.region import NOISE_SHAPE
from plr_train.refiner.rows import ROW_REACH
from plr_train.stages.confidence import uncalibrated
from plr_train.stages.run import FORMAT_VERSION, Run, RunConfig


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
    calibration = uncalibrated(options.refiner)
    class_priors = learn_class_priors(video.segments(dataset.grid, dataset.classes) for video in dataset.videos)
    return ModelSpec(
        detector=options.detector,
        method=options.method,
        classes=tuple(dataset.classes),
        width=len(dataset.mean),
        grid=dataset.grid,
        video_spec=dataset.video_spec,
        signal_spec=dataset.signal_spec,
        columns=dataset.columns,
        grid_rule=dataset.grid_rule,
        classifiers=options.classifiers,
        resize_rows=options.resize_rows,
        encoder_reach=None if options.position_encoding else max(2 + 2 * (options.windows[0] // 2 + 1), ROW_REACH),
        decoding=DETECTORS[options.detector].decoding(options),
        synthesis=Synthesis(
            votes=options.votes or 1, jitter=options.vote_jitter, noise=options.vote_noise, noise_shape=NOISE_SHAPE
        ),
        calibration=calibration,
        policy=Policy(decoder="detections", habits=class_priors, min_confidence=calibration.min_confidence),
        training_ids=tuple(video.name for video in dataset.videos),
        unlabelled_ids=tuple(video.name for video in dataset.unlabelled),
    )
