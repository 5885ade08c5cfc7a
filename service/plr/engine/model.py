"""A bundle that has been loaded, ready for any task, or the lack of one."""

from dataclasses import replace

import numpy as np

from plr.core.annotations import TrainedOn
from plr.core.errors import InputError, NotFoundError
from plr.core.names import VideoIds
from plr.engine.bundle import Bundle
from plr.engine.onnx_network import OnnxNetwork
from plr.engine.pipeline import Encoded, Pipeline
from plr.engine.refine import refine
from plr.engine.untrained import Opened, open_untrained
from plr.inputs.recording import NO_MODEL, ModelInput, Recording
from plr.schemas.models import ModelInfo
from plr.schemas.tasks import Candidate, Detect, Refine
from plr.settings import Compute

_NONE = "there is no model, and without one plr can only refine; make one with plr train, and give it as --model"


class Model:
    """Safe to use from several threads. Without a bundle it has no `name`, and what needs one is refused."""

    def __init__(self, bundle: Bundle | None, compute: Compute) -> None:
        self.bundle, self.compute, self.input = bundle, compute, NO_MODEL
        self.name = bundle.manifest.checksum[:12] if bundle else None
        self._loaded: tuple[Pipeline, ModelInfo] | None = None
        self._labelled, self._trained = frozenset[str](), VideoIds(())
        if bundle:
            self._load(bundle)

    def _load(self, bundle: Bundle) -> None:
        manifest, network = bundle.manifest, OnnxNetwork(bundle, self.compute)
        self._labelled = frozenset(manifest.training_ids)
        self._trained = VideoIds((*manifest.training_ids, *manifest.unlabelled_ids))
        info = ModelInfo(
            **dict(manifest),
            **vars(manifest.grid),
            model=manifest.checksum[:12],
            min_confidence=manifest.calibration.min_confidence,
            device=network.device,
            precision=network.precision,
        )
        self._loaded = Pipeline(network, manifest), info
        frames, any_rate = bundle.graphs.get("frames", b""), bool(manifest.resize_rows)
        self.input = replace(ModelInput.of(info), frame_encoder=frames, compute=self.compute, any_rate=any_rate)

    def _needed(self) -> tuple[Pipeline, ModelInfo]:
        if self._loaded is None:
            raise NotFoundError(_NONE)
        return self._loaded

    def refuse_if_missing(self) -> None:
        self._needed()

    @property
    def pipeline(self) -> Pipeline:
        return self._needed()[0]

    @property
    def info(self) -> ModelInfo:
        return self._needed()[1]

    def __str__(self) -> str:
        return f"model {self.name} on {self.info.device}" if self.name else "no model"

    def warm_up(self) -> None:
        """Run every graph once, so that the first caller does not pay for their start."""
        if self.name:
            video = self.pipeline.encode(np.zeros((32, self.info.width), np.float32), self.pipeline.spec.grid)
            self.pipeline.detect(video, Detect())
            refine(video, Refine(candidates=[Candidate.model_validate(video.extent)]))

    def trained_on(self, video: str) -> TrainedOn | None:
        """How the model saw the video with this id in training, if it did."""
        if not (matches := self._trained.matches(video)):
            return None
        return "unlabelled" if self._labelled.isdisjoint(matches) else "labelled"

    def opened(self, recording: Recording | Opened) -> Opened:
        """Each row is encoded when a task first needs it."""
        if isinstance(recording, Recording):
            values, grid, _ = recording.features(self.input)
            return self.pipeline.open(values, grid) if self.name else open_untrained(values, grid)
        if (recording.pipeline if isinstance(recording, Encoded) else None) is not (self._loaded and self.pipeline):
            raise InputError("this video was encoded by another Refiner; encode it again with this one")
        return recording

    def encoded(self, recording: Recording | Opened) -> Encoded:
        """The same, for what cannot do without a model."""
        if self.name and isinstance(video := self.opened(recording), Encoded):
            return video
        raise NotFoundError(_NONE)
