"""The teacher labels clean unlabelled videos through the service's own pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plr.core.errors import errors_about
from plr.core.segments import distinct
from plr.engine.manifest import ModelSpec
from plr.engine.pipeline import Pipeline
from plr.refining.weights import awl_weight
from plr_train.data.dataset import Dataset
from plr_train.model import Learner, Model, TorchNetwork
from plr_train.options import Options
from plr_train.refiner.edges import EdgeModel
from plr_train.stages.pseudo_labels import PseudoLabels, by_rank

# Choosing by rank starts from the detections that score this much.
_WORTH_RANKING = 0.03


@dataclass(frozen=True)
class Teacher:
    dataset: Dataset
    options: Options
    spec: ModelSpec
    edges: EdgeModel | None
    # Labels in place of the student's average, if given.
    fixed: Learner | None = None

    def label(self, average: Learner, videos: Sequence[int], progress: float) -> PseudoLabels:
        """Pseudo-labels for these unlabelled videos, weighted for this share of the training."""
        options = self.options
        decoding = self.spec.decoding.model_copy(update={"min_score": options.threshold or _WORTH_RANKING})
        model = Model(self.fixed or average, self.edges if options.plsr else None)
        pipeline = Pipeline(TorchNetwork(model), self.spec.model_copy(update={"decoding": decoding}))
        each = [PseudoLabels.none(), *(self._detect(pipeline, index, progress) for index in videos)]
        found = PseudoLabels._make(map(np.concatenate, zip(*each, strict=True)))
        if options.threshold:
            return found
        rows = sum(self.dataset.unlabelled[index].rows for index in videos)
        return by_rank(found, rows, self.dataset.videos, len(self.dataset.classes))

    def _detect(self, pipeline: Pipeline, index: int, progress: float) -> PseudoLabels:
        options, video = self.options, self.dataset.unlabelled[index]
        with errors_about(f"video {video.name!r}"):
            encoded = pipeline.encode(video.read(), self.spec.grid)
        if options.plsr:
            moved = pipeline.find(encoded, self.spec.calibration.evidence_scale)
            spans, labels, mie = moved.spans, moved.labels, moved.mie
            confidence = self.spec.calibration.detected(moved.confidence_logits)
        else:
            spans, labels, confidence = pipeline.detections(encoded)
            kept = distinct(spans, confidence, labels)
            spans, labels, confidence = spans[kept], labels[kept], confidence[kept]
            mie = np.zeros(len(spans))
            # PLSR's class head still names BMN's spans, and gives the entropy for AWL.
            if self.spec.decoding.classless or options.awl != "off":
                moved = pipeline.move(encoded, spans, labels, 0.0, 0.0)
                labels, mie = moved.labels, moved.mie
        weights = awl_weight(mie, {"off": 0.5, "paper": progress, "to-zero": progress / 2}[options.awl])
        confidence = confidence.clip(1e-9, 1 - 1e-9)
        logits = np.log(confidence / (1 - confidence))
        return PseudoLabels(np.full(len(spans), index), self.spec.grid.to_rows(spans), labels, logits, weights)
