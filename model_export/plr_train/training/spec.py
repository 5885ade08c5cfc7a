"""What a run's data and options mean for the pipeline."""

from plr.engine.manifest import ModelSpec, Synthesis
from plr_train.data.dataset import Dataset
from plr_train.models.plsr import NOISE_SHAPE
from plr_train.options import Options


def model_spec(dataset: Dataset, options: Options) -> ModelSpec:
    return ModelSpec(
        detector=options.detector,
        refiner=options.refiner,
        classes=tuple(dataset.classes),
        width=len(dataset.mean),
        grid=dataset.grid,
        resize_rows=options.resize_rows,
        decoding=options.decoding,
        synthesis=Synthesis(
            votes=options.votes, jitter=options.vote_jitter, noise=options.vote_noise, noise_shape=NOISE_SHAPE
        ),
        training_ids=tuple(video.name for video in dataset.videos),
    )
