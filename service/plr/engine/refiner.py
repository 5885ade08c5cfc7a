"""The public way to run a model. HTTP and the command line go through it too."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from plr.core.annotations import TrainedOn
from plr.core.arrays import as_array
from plr.core.errors import InputError
from plr.core.grid import TimeGrid
from plr.core.names import VideoIds
from plr.engine.bundle import Bundle
from plr.engine.evidence import callers_evidence, own_evidence
from plr.engine.onnx_network import OnnxNetwork
from plr.engine.pipeline import Encoded, Pipeline
from plr.inputs.signals.features import array_features, features_of
from plr.inputs.signals.samples import Signal
from plr.schemas.base import parse
from plr.schemas.models import ModelInfo
from plr.schemas.records import Preset, RecordOptions, Timeline
from plr.schemas.replies import Reply
from plr.schemas.tasks import DEFAULT_TOLERANCE, DetectOptions, GridFields, RefineOptions
from plr.settings import Compute, Device, Settings
from plr.timeline.requests import dropouts_of, policy_of, timeline


class Refiner:
    """A loaded model. Its methods may be called from several threads."""

    def __init__(self, bundle: Bundle, compute: Compute) -> None:
        manifest, network = bundle.manifest, OnnxNetwork(bundle, compute)
        self.bundle, self.compute, self._manifest = bundle, compute, manifest
        self._pipeline = Pipeline(network, manifest)
        self._labelled = frozenset(manifest.training_ids)
        self._trained = VideoIds((*manifest.training_ids, *manifest.unlabelled_ids))
        self.info = ModelInfo(
            model=manifest.checksum[:12],
            format_version=manifest.format_version,
            detector=manifest.detector,
            method=manifest.method,
            classes=list(manifest.classes),
            width=manifest.width,
            rate=manifest.grid.rate,
            offset=manifest.grid.offset,
            min_confidence=manifest.calibration.min_confidence,
            device=network.device,
            precision=network.precision,
            video_spec=manifest.video_spec,
            signal_spec=manifest.signal_spec,
            report=manifest.report,
        )

    @classmethod
    def load(cls, model: str | os.PathLike[str], device: Device | None = None) -> "Refiner":
        """Open a bundle, to run as the PLR_* settings say. `device` overrides PLR_DEVICE."""
        settings = Settings.load() if device is None else Settings.load(device=device)
        return cls(Bundle.read(Path(model)), settings.compute)

    def warm_up(self) -> None:
        """Run every graph once, so that the first caller does not pay for their start."""
        video = self.encode(np.zeros((32, self.info.width), np.float32))
        self.detect(video)
        self.refine(video, [video.extent])

    def trained_on(self, video: str) -> TrainedOn | None:
        """How the model saw the video with this id in training, if it did."""
        matches = self._trained.matches(video)
        if not matches:
            return None
        return "unlabelled" if self._labelled.isdisjoint(matches) else "labelled"

    def grid(self, rate: float | None = None, offset: float | None = None) -> TimeGrid:
        """The time grid of a caller's array, refused if this model cannot take it."""
        given = parse(GridFields, {"rate": rate, "offset": offset})
        grid = self._manifest.grid.overridden(given.rate, given.offset)
        self._pipeline.model_rows(1, grid)
        return grid

    def encode(
        self, features: ArrayLike | Signal, *, rate: float | None = None, offset: float | None = None
    ) -> Encoded:
        """Do the costly part once. The result replaces `features` in `refine` and `detect`."""
        return self._pipeline.encode(*self.features_of(features, rate, offset))

    def open(self, features: ArrayLike | Signal, *, rate: float | None = None, offset: float | None = None) -> Encoded:
        """As `encode`, but each row is encoded when a call first needs it, so `features` must not change meanwhile."""
        return self._pipeline.open(*self.features_of(features, rate, offset))

    def features_of(self, given: ArrayLike | Signal, rate: float | None, offset: float | None) -> tuple[Any, TimeGrid]:
        """A sensor model also takes its signal, [samples, channels], which `rate` and `offset` then describe."""
        if (signal_spec := self.info.signal_spec) and isinstance(given, Signal):
            if rate is not None or offset is not None:
                raise InputError("a signal's table has its own times; leave out rate and offset")
            return features_of(given, signal_spec), signal_spec.grid
        array = as_array(cast(ArrayLike, given))
        if not signal_spec or array.shape[1:] == (self.info.width,):
            return array, self.grid(rate, offset)
        fields = parse(GridFields, {"rate": rate, "offset": offset})
        return array_features(array, signal_spec, fields.rate, fields.offset)

    def refine(
        self,
        features: ArrayLike | Encoded,
        candidates: Iterable[Any],
        *,
        rate: float | None = None,
        offset: float | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        max_shift: float | None = None,
        progress: float = 0.0,
    ) -> Reply:
        """Tighten rough intervals: `Candidate`s, dicts of their fields, or (start, end, label) tuples."""
        fields = {"candidates": candidates, "tolerance": tolerance, "max_shift": max_shift, "progress": progress}
        options = parse(RefineOptions, fields)
        segments = self._pipeline.refine(video := self._encoded(features, rate, offset), options)
        return Reply(model=self.info.model, segments=segments, dropouts=dropouts_of(video.trace))

    def detect(
        self,
        features: ArrayLike | Encoded,
        *,
        rate: float | None = None,
        offset: float | None = None,
        min_confidence: float | None = None,
        progress: float = 0.0,
    ) -> Reply:
        """Label a video from scratch. The most confident segment comes first."""
        options = parse(DetectOptions, {"min_confidence": min_confidence, "progress": progress})
        segments = self._pipeline.detect(video := self._encoded(features, rate, offset), options)
        return Reply(model=self.info.model, segments=segments, dropouts=dropouts_of(video.trace))

    def records(
        self,
        features: ArrayLike | Encoded | None = None,
        *,
        rate: float | None = None,
        offset: float | None = None,
        preset: Preset = "fitted",
        policy: Mapping[str, Any] | None = None,
        min_confidence: float | None = None,
        posteriors: Sequence[Any] | None = None,
        classes: Sequence[str] | None = None,
    ) -> Timeline:
        """One timeline without overlaps, from the model or from `posteriors`: `Scale`s, or dicts of their fields."""
        fields = {"preset": preset, "policy": policy or {}, "min_confidence": min_confidence}
        options = parse(RecordOptions, fields | {"posteriors": posteriors, "classes": classes})
        video = None if features is None else self._encoded(features, rate, offset)
        if options.posteriors:
            evidence, fitted = callers_evidence(options.posteriors, options.classes, self._manifest, video)
        elif video:
            evidence, fitted = own_evidence(video), self._manifest.policy
        else:
            raise InputError("give features, posteriors or both")
        return timeline(evidence, policy_of(options, fitted), self.info.model)

    def _encoded(self, features: ArrayLike | Encoded, rate: float | None, offset: float | None) -> Encoded:
        if not isinstance(features, Encoded):
            return self.open(features, rate=rate, offset=offset)
        if features.made_by is not self._pipeline:
            raise InputError("this video was encoded by another Refiner; encode it again with this one")
        if rate is not None or offset is not None:
            raise InputError("an encoded video has its time grid already; give rate and offset to encode()")
        return features
