"""What a run's data and options mean for the pipeline."""

import math

from plr.core.errors import InputError
from plr.engine.manifest import CHUNK_ROWS, Classifiers, Decoding, ModelSpec, Synthesis, Windowing
from plr.schemas.models import SignalFeatureSpec
from plr.schemas.records import Policy
from plr.timeline.class_priors import learn_class_priors
from plr_train.data.dataset import Dataset
from plr_train.detectors.cells import decoding_of
from plr_train.options import Options
from plr_train.refiner.region import NOISE_SHAPE
from plr_train.refiner.rows import ROW_REACH
from plr_train.stages.calibration import uncalibrated

# The classifiers halve a window three times.
_FEWEST_SAMPLES = 8


def _decoding(options: Options) -> Decoding:
    """ActionFormer's windows begin on a point of every level, and overlap by all that a point sees."""
    if options.detector == "bmn":
        return decoding_of(options)
    stride = 2 ** (len(options.windows) - 1)
    # The blocks' reach doubles with each level, and the heads add three points.
    reach = (2 * (max(options.windows) // 2 + 2) + 3) * stride
    windowing = Windowing(rows=math.lcm(CHUNK_ROWS, stride), before=reach, after=reach)
    return options.decoding.model_copy(update={"windowing": windowing})


def _check_classifiers(classifiers: Classifiers, signal_spec: SignalFeatureSpec | None) -> None:
    if not (signal_spec and signal_spec.keeps_samples):
        raise InputError(
            "window classifiers read the signals themselves; give --features tables with a time column, "
            "or .npy files with --sample-rate"
        )
    if (shortest := classifiers.samples(signal_spec)[0][0]) < _FEWEST_SAMPLES:
        raise InputError(f"the shortest scale holds {shortest} samples, under {_FEWEST_SAMPLES}; lengthen --set scales")


def model_spec(dataset: Dataset, options: Options) -> ModelSpec:
    calibration = uncalibrated(options.refiner)
    habits = learn_class_priors(video.segments(dataset.grid, dataset.classes) for video in dataset.videos)
    if options.classifiers:
        _check_classifiers(options.classifiers, dataset.signal_spec)
    return ModelSpec(
        detector=options.detector,
        method=options.method,
        classes=tuple(dataset.classes),
        width=len(dataset.mean),
        grid=dataset.grid,
        video_spec=dataset.video_spec,
        signal_spec=dataset.signal_spec,
        classifiers=options.classifiers,
        resize_rows=options.resize_rows,
        encoder_reach=None if options.position_encoding else max(2 + 2 * (options.windows[0] // 2 + 1), ROW_REACH),
        decoding=_decoding(options),
        synthesis=Synthesis(
            votes=options.votes or 1, jitter=options.vote_jitter, noise=options.vote_noise, noise_shape=NOISE_SHAPE
        ),
        calibration=calibration,
        policy=Policy(decoder="detections", habits=habits, min_confidence=calibration.min_confidence),
        training_ids=tuple(video.name for video in dataset.videos),
        unlabelled_ids=tuple(video.name for video in dataset.unlabelled),
    )
