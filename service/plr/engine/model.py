"""A bundle that has been loaded, ready for any task."""

from dataclasses import replace

import numpy as np

from plr.core.annotations import TrainedOn
from plr.core.errors import InputError
from plr.core.names import VideoIds
from plr.engine.bundle import Bundle
from plr.engine.onnx_network import OnnxNetwork
from plr.engine.pipeline import Encoded, Pipeline
from plr.inputs.recording import ModelInput, Recording
from plr.schemas.models import ModelInfo
from plr.schemas.tasks import Candidate, Detect, Refine
from plr.settings import Compute


class Model:
    """Safe to use from several threads."""

    def __init__(self, bundle: Bundle, compute: Compute) -> None:
        manifest, network = bundle.manifest, OnnxNetwork(bundle, compute)
        self.bundle, self.compute, self.pipeline = bundle, compute, Pipeline(network, manifest)
        self._labelled = frozenset(manifest.training_ids)
        self._trained = VideoIds((*manifest.training_ids, *manifest.unlabelled_ids))
        self.info = ModelInfo(
            **dict(manifest),
            **vars(manifest.grid),
            model=manifest.checksum[:12],
            min_confidence=manifest.calibration.min_confidence,
            device=network.device,
            precision=network.precision,
        )
        frames, any_rate = bundle.graphs.get("frames", b""), bool(manifest.resize_rows)
        self.input = replace(ModelInput.of(self.info), frame_encoder=frames, compute=compute, any_rate=any_rate)

    def warm_up(self) -> None:
        """Run every graph once, so that the first caller does not pay for their start."""
        video = self.pipeline.encode(np.zeros((32, self.info.width), np.float32), self.pipeline.spec.grid)
        self.pipeline.detect(video, Detect())
        self.pipeline.refine(video, Refine(candidates=[Candidate.model_validate(video.extent)]))

    def trained_on(self, video: str) -> TrainedOn | None:
        """How the model saw the video with this id in training, if it did."""
        if not (matches := self._trained.matches(video)):
            return None
        return "unlabelled" if self._labelled.isdisjoint(matches) else "labelled"

    def opened(self, recording: Recording | Encoded) -> Encoded:
        """Each row is encoded when a task first needs it."""
        if isinstance(recording, Recording):
            values, grid, _ = recording.features(self.input)
            return self.pipeline.open(values, grid)
        if recording.pipeline is not self.pipeline:
            raise InputError("this video was encoded by another Refiner; encode it again with this one")
        return recording
