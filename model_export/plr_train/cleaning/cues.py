"""What speaks for and against a label: the held-out networks' view of its rows, its neighbours, and its length.

Nothing here weighs a cue. `chances.py` learns that for each set of labels.
"""

from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import distinct, overlapping_pairs
from plr_train.cleaning.customs import Customs
from plr_train.cleaning.reading import Reading, floored_log
from plr_train.cleaning.timelines import Timeline


class Candidates(NamedTuple):
    """Possible faults of one sort, and their cues."""

    spans: FloatArray
    # The class to add, or to change to.
    labels: IntArray
    # [N, 2]: the timeline's segments that each concerns, or -1.
    segments: IntArray
    # Where each would be split.
    at: FloatArray
    cues: FloatArray  # [N, cues]


class Scene(NamedTuple):
    """One recording's labels, with all that they are held against."""

    timeline: Timeline
    reading: Reading
    customs: Customs

    def class_cues(self, spans: FloatArray | None = None) -> FloatArray:
        """[N, C, cues] for each class being that of the timeline's own segments, or of new `spans`."""
        order_fit = self.customs.order_fit(self.timeline, spans)
        spans = self.timeline.spans if spans is None else spans
        means, logs = (part[:, :-1] for part in self.reading.inside(spans))
        edges, shares = self.reading.edges(spans)[:, :-1].mean(axis=2), np.log(self.customs.shares) + 0 * means
        return np.dstack([floored_log(means), logs, edges, self.customs.length_fit(spans), shares, order_fit])

    def segments(self, class_weights: FloatArray) -> Candidates:
        """Each segment, which may have the wrong class, be spurious, or hold two actions."""
        spans, labels = self.timeline
        own, by_class = np.arange(len(labels)), self.class_cues()
        scores = _log_softmax(by_class @ class_weights)
        fit, scores[own, labels] = scores[own, labels], -np.inf
        rival = scores.argmax(axis=1)
        rival_fit = np.maximum(scores[own, rival], -30)
        inner = self.reading.around(spans.mean(axis=1), 0.25 * np.diff(spans)[:, 0])
        cuts = floored_log(inner[:, :, -1, 1:]).mean(axis=2)
        at = spans.mean(axis=1) + np.diff(spans)[:, 0] * np.linspace(-0.25, 0.25, 9)[cuts.argmax(axis=1)]
        cues = [
            np.arcsinh(fit - rival_fit),
            fit.clip(-12),
            *by_class[own, labels].T[[0, 2, 3, 5, 7]],
            *by_class[own, rival].T[[0, 2, 3, 5]],
            *self._plain_cues(spans, labels, own),
            self.customs.break_fit(self.timeline),
            cuts.max(axis=1),
            floored_log(inner[own, :, labels, 0].min(axis=1)),
        ]
        return Candidates(spans, rival, np.column_stack([own, own * 0 - 1]), at, np.column_stack(cues))

    def missing(self, class_weights: FloatArray) -> Candidates:
        """What the networks see, and the gaps between neighbours, where no segment has that place."""
        spans = np.vstack([self.reading.between_peaks(), self._gaps()])
        spans = spans[_overlaps(spans, self.timeline.spans).best_tiou < 0.5]
        by_class, own = self.class_cues(spans), np.arange(len(spans))
        scores = _log_softmax(by_class @ class_weights)
        labels = scores.argmax(axis=1)
        plain = self._plain_cues(spans, labels, own * 0 - 1)
        cues = np.column_stack(
            [
                *by_class[own, labels].T[[0, 1, 2, 3, 5, 7]],
                scores[own, labels],
                self.customs.break_fit(self.timeline, spans),
                *plain,
            ]
        )
        # Of those that overlap, the one that looks most like a whole action that has no label.
        background, start, end, covered, covered_alike, _, rhythm, _, likeness, *_ = plain
        merit = (
            cues[:, 1] + (start + end) / 2 + 0.5 * cues[:, 3] - covered - 2 * covered_alike - 0.5 * rhythm + likeness
        )
        kept = distinct(spans, np.exp(merit), labels * 0, 0.25)
        kept = kept[(covered_alike[kept] < 0.7) & (background[kept] < -0.05)]
        return Candidates(spans[kept], labels[kept], np.full((len(kept), 2), -1), spans[kept, 0], cues[kept])

    def pairs(self) -> Candidates:
        """Neighbours of one class that nearly touch, and may be one action."""
        pairs, (spans, labels) = near_pairs(self.timeline), self.timeline
        first, second, labels, own = spans[pairs[:, 0]], spans[pairs[:, 1]], labels[pairs[:, 0]], np.arange(len(pairs))
        whole, at = np.column_stack([first[:, 0], second[:, 1]]), (first[:, 1] + second[:, 0]) / 2
        joint = self.reading.around(at, 0.15 * np.diff(whole)[:, 0])
        fits = [self.customs.length_fit(part)[own, labels] for part in (whole, first, second)]
        rhythms, likeness, _ = zip(
            *(self._beside_alike(part, labels, pairs) for part in (whole, first, second)), strict=True
        )
        cues = [
            floored_log(joint[:, :, -1, 1:].max(axis=1)).mean(axis=1),
            floored_log(joint[own, :, labels, 0].min(axis=1)),
            self.reading.edges(whole)[:, -1].mean(axis=1),
            fits[0] - (fits[1] + fits[2]) / 2,
            np.log1p(rhythms[0] ** 2 * 10),
            likeness[0] - np.maximum(likeness[1], likeness[2]),
            np.minimum(np.maximum(rhythms[1], rhythms[2]), 0),
        ]
        return Candidates(whole, labels, pairs, at, np.column_stack(cues))

    def _plain_cues(self, spans: FloatArray, labels: IntArray, themselves: IntArray) -> list[FloatArray]:
        start, end = self.reading.edges(spans)[:, -1].T
        overlaps = _overlaps(spans, self.timeline.spans, themselves, labels, self.timeline.labels)
        rhythm, likeness, vigour = self._beside_alike(spans, labels, themselves[:, None])
        background = floored_log(self.reading.inside(spans)[0][:, -1])
        return [
            background,
            start,
            end,
            *overlaps,
            np.log1p(10 * rhythm**2),
            rhythm.clip(0, 1),
            likeness,
            vigour.clip(-3, 0),
            vigour.clip(0, 3),
        ]

    def _beside_alike(self, spans: FloatArray, labels: IntArray, themselves: IntArray) -> FloatArray:
        """[3, N]: each span against the nearest others of its class, or 0 if there are none.

        The log of its length over theirs, how alike the features' courses are, and the log of its change over theirs.
        """
        others, found = self.timeline.spans, np.zeros((3, len(spans)))
        for label in np.intersect1d(labels, self.timeline.labels):
            alike, own = np.flatnonzero(self.timeline.labels == label), np.flatnonzero(labels == label)
            alike = alike[np.argsort(others[alike].sum(axis=1))]
            places = others[alike].sum(axis=1).searchsorted(spans[own].sum(axis=1))[:, None] + np.arange(-3, 4)
            near = places.clip(0, len(alike) - 1)
            counts = (places == near) & (alike[near][..., None] != themselves[own, None]).all(axis=2)
            (course, change), (courses, changes) = map(self.reading.courses, (spans[own], others[alike]))
            each = [
                np.log(np.diff(spans[own]) / np.diff(others[alike])[near, 0]),
                np.einsum("nw,nkw->nk", course, courses[near]),
                change[:, None] - changes[near],
            ]
            middle = np.sort(np.where(counts, each, np.inf), axis=2)[:, np.arange(len(own)), counts.sum(axis=1) // 2]
            found[:, own] = np.where(counts.any(axis=1), middle, 0)
        return found

    def _gaps(self) -> FloatArray:
        spans = self.timeline.spans[np.argsort(self.timeline.spans[:, 0])]
        gaps = np.column_stack([np.maximum.accumulate(spans[:-1, 1]), spans[1:, 0]])
        return gaps[np.diff(gaps)[:, 0] * self.reading.grid.rate > 1]


def near_pairs(timeline: Timeline) -> IntArray:
    """[P, 2]: segments of one class that follow each other directly, with less than half of the shorter between."""
    order = np.argsort(timeline.spans.sum(axis=1), kind="stable")
    pairs = np.column_stack([order[:-1], order[1:]])
    spans, labels = timeline.spans[pairs], timeline.labels[pairs]
    near = abs(spans[:, 1, 0] - spans[:, 0, 1]) < np.diff(spans).min(axis=(1, 2)) / 2
    return pairs[near & (labels[:, 0] == labels[:, 1])]


class _Overlaps(NamedTuple):
    """The share of each span that the other segments cover, that those of its class do, and the best tIoU."""

    covered: FloatArray
    covered_alike: FloatArray
    best_tiou: FloatArray


def _overlaps(
    spans: FloatArray,
    others: FloatArray,
    themselves: IntArray | None = None,
    labels: IntArray | None = None,
    other_labels: IntArray | None = None,
) -> _Overlaps:
    found = _Overlaps(*np.zeros((3, len(spans))))
    for own, other, overlap in overlapping_pairs(spans, others):
        overlap = overlap if themselves is None else overlap * (themselves[own] != other)
        lengths = np.diff(spans[own])[:, 0]
        shares = overlap / (1 + overlap) * (lengths + np.diff(others[other])[:, 0]) / lengths
        np.add.at(found.covered, own, shares)
        if labels is not None and other_labels is not None:
            np.add.at(found.covered_alike, own, shares * (labels[own] == other_labels[other]))
        np.maximum.at(found.best_tiou, own, overlap)
    return _Overlaps._make(part.clip(0, 1) for part in found)


def _log_softmax(scores: FloatArray) -> FloatArray:
    return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
