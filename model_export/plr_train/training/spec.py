"""What a run's data and options mean for the pipeline."""

from plr.engine.manifest import ModelSpec, Synthesis
from plr_train.data.dataset import Dataset
from plr_train.models.cells import decoding_of
from plr_train.models.region import NOISE_SHAPE
from plr_train.options import Options
from plr_train.training.calibration import uncalibrated


def model_spec(dataset: Dataset, options: Options) -> ModelSpec:
    return ModelSpec(
        detector=options.detector,
        method=options.method,
        classes=tuple(dataset.classes),
        width=len(dataset.mean),
        grid=dataset.grid,
        resize_rows=options.resize_rows,
        decoding=decoding_of(options),
        synthesis=Synthesis(
            votes=options.votes or 1, jitter=options.vote_jitter, noise=options.vote_noise, noise_shape=NOISE_SHAPE
        ),
        calibration=uncalibrated(options.refiner),
        training_ids=tuple(video.name for video in dataset.videos),
        unlabelled_ids=tuple(video.name for video in dataset.unlabelled),
    )
