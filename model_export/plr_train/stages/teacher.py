"""The teacher labels clean unlabelled videos through the service's own pipeline.

Of its detections, the student learns from some and ignores others. The rest count as background.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray, logit
from plr.core.errors import errors_about
from plr.core.segments import distinct, tiou
from plr.engine.latent import grouped
from plr.engine.manifest import ModelSpec
from plr.engine.pipeline import Pipeline
from plr.refining.candidates import awl_weight
from plr_train.data.dataset import Dataset
from plr_train.data.videos import LabelledVideo, class_counts
from plr_train.model import Learner, Model, TorchNetwork
from plr_train.options import Options
from plr_train.refiner.edges import EdgeModel

# Choosing by rank starts from the detections that score this much.
_WORTH_RANKING = 0.03
# Of the number of segments that the labelled videos lead one to expect, this many are learnt and up to this many
# more are not called background.
_SURE, _DOUBTFUL = 0.7, 1.2
# Logits of confidence. Whatever the expected number, the first is always learnt and less than the second never.
_CERTAIN, _UNLIKELY = 0.0, -3.0
# The most that a class's logits are moved, and how much of the wanted mix of classes is an even one.
_MOST_BIAS, _EVEN = 2.0, 0.3
_RIVAL_TIOU = 0.3
# The most that a young teacher's summed confidence is taken to understate the number of segments.
_MOST_MODESTY = 3.0


class PseudoLabels(NamedTuple):
    """The labels of many videos, end to end."""

    videos: IntArray  # [N], indices of unlabelled videos
    spans: FloatArray  # [N, 2], in rows
    labels: IntArray
    logits: FloatArray  # of the confidence
    weights: FloatArray  # 0 for a doubtful span

    @classmethod
    def none(cls) -> "PseudoLabels":
        return cls(np.empty(0, np.int64), np.empty((0, 2)), np.empty(0, np.int64), np.empty(0), np.empty(0))

    @property
    def confidence(self) -> FloatArray:
        return 1 / (1 + np.exp(-self.logits))

    def take(self, which: IntArray | NDArray[np.bool_]) -> "PseudoLabels":
        return PseudoLabels._make(column[which] for column in self)

    def video(self, dataset: Dataset, index: int) -> LabelledVideo:
        """That unlabelled video, with its pseudo-labels."""
        own = self.take(self.videos == index)
        return replace(dataset.unlabelled[index], spans=own.spans, labels=own.labels, weights=own.weights)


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
            moved = pipeline.find(encoded)
            spans_s, labels, mie = moved.spans, moved.labels, moved.mie
            confidence = pipeline.confidence_in(moved)
        else:
            spans_s, labels, confidence = pipeline.detections(encoded)
            kept = distinct(spans_s, confidence, labels)
            spans_s, labels, confidence = spans_s[kept], labels[kept], confidence[kept]
            mie = np.zeros(len(spans_s))
            # PLSR's class head still names BMN's spans, and gives the entropy for AWL.
            if self.spec.decoding.classless or options.awl != "off":
                moved = pipeline.move(encoded, spans_s, labels, 0.0)
                labels, mie = moved.labels, moved.mie
        weights = awl_weight(mie, {"off": 0.5, "paper": progress, "to-zero": progress / 2}[options.awl])
        spans_rows = self.spec.grid.to_rows(spans_s)
        return PseudoLabels(np.full(len(spans_s), index), spans_rows, labels, logit(confidence), weights)


def by_rank(found: PseudoLabels, rows: int, labelled: Sequence[LabelledVideo], classes: int) -> PseudoLabels:
    """Keep about as many of each class as `rows` rows of the labelled videos would hold.

    A fixed threshold means something else for each data set, class and stage of training, and a class that
    falls under it is learnt as background and never returns.
    """
    counts = class_counts(labelled, classes)
    expected = int(counts.sum()) * rows / sum(video.rows for video in labelled)
    # The unlabelled videos may hold far less action than the labelled ones.
    expected = min(expected, _MOST_MODESTY * float(found.confidence.sum()))
    wanted = _SURE * expected * ((1 - _EVEN) * counts.sum(axis=0) / counts.sum() + _EVEN / classes)
    # How common a class is, is known only as far as the labelled videos agree on it.
    most = _MOST_BIAS * (counts > 0).mean(axis=0)

    exclusive = are_exclusive(labelled)
    bias = np.zeros(classes)
    for _ in range(4):
        best = _ranked(found, bias, exclusive)[: round(_SURE * expected)]
        got = np.bincount(found.labels[best], minlength=classes)
        bias = (bias + 0.5 * np.log((wanted + 1) / (got + 1))).clip(-most, most)

    found = found.take(_ranked(found, bias, exclusive))
    rank = np.arange(len(found.logits))
    likely = found.logits > _UNLIKELY
    sure = (rank < _SURE * expected) & likely | (found.logits > _CERTAIN)
    return found._replace(weights=found.weights * sure).take(sure | (rank < _DOUBTFUL * expected))


def are_exclusive(labelled: Sequence[LabelledVideo]) -> bool:
    """Whether a stretch of video hardly ever carries two classes."""
    shared = [
        ((tiou(video.spans[:, None], video.spans) > _RIVAL_TIOU) & (video.labels[:, None] != video.labels)).any(axis=1)
        for video in labelled
    ]
    return bool(np.concatenate(shared).mean() < 0.02)


def _ranked(found: PseudoLabels, bias: FloatArray, exclusive: bool) -> IntArray:
    """The best first, without those that lose their stretch to a better one: of any class, if those are exclusive."""
    logits = found.logits + bias[found.labels]
    kept: list[IntArray] = [np.empty(0, np.int64)]
    for own in grouped(np.arange(len(logits)), found.videos):
        groups = np.zeros_like(own) if exclusive else found.labels[own]
        kept.append(own[distinct(found.spans[own], np.exp(logits[own]), groups, _RIVAL_TIOU)])
    order = np.concatenate(kept)
    return order[np.argsort(-logits[order], kind="stable")]
