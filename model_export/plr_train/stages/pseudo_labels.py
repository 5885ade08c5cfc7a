"""Which of the teacher's detections the student learns from, which it ignores, and which count as background."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import distinct, tiou
from plr.engine.latent import grouped
from plr_train.data.video import LabelledVideo, class_counts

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


def by_rank(found: PseudoLabels, rows: int, labelled: Sequence[LabelledVideo], classes: int) -> PseudoLabels:
    """Keep about as many of each class as `rows` rows of the labelled videos would hold.

    A fixed threshold means something else for each data set, class and stage of training, and a class that
    falls under it is learnt as background and never returns.
    """
    counts = class_counts(labelled, classes)
    expected = counts.sum() * rows / sum(video.rows for video in labelled)
    # The unlabelled videos may hold far less action than the labelled ones.
    expected = min(expected, _MOST_MODESTY * found.confidence.sum())
    wanted = _SURE * expected * ((1 - _EVEN) * counts.sum(axis=0) / counts.sum() + _EVEN / classes)
    # How common a class is, is known only as far as the labelled videos agree on it.
    most = _MOST_BIAS * (counts > 0).mean(axis=0)

    exclusive = _exclusive(labelled)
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


def _exclusive(labelled: Sequence[LabelledVideo]) -> bool:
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
        groups = found.labels[own] * (not exclusive)
        kept.append(own[distinct(found.spans[own], np.exp(logits[own]), groups, _RIVAL_TIOU)])
    order = np.concatenate(kept)
    return order[np.argsort(-logits[order], kind="stable")]
