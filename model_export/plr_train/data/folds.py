"""Splitting the labelled videos into groups that can each be held out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from plr_train.data.video import LabelledVideo

_FOLDS = 4

Folds = Sequence[Sequence[LabelledVideo]]


def make_folds(videos: Sequence[LabelledVideo], classes: int) -> Folds:
    """Up to four groups, each with segments, over which every class is spread as evenly as it can be."""
    if sum(len(video.labels) > 0 for video in videos) == 1:
        videos = [piece for video in videos for piece in _pieces(video)]
    count = min(_FOLDS, sum(len(video.labels) > 0 for video in videos))
    folds: list[list[LabelledVideo]] = [[] for _ in range(count)]
    holds, segments = np.zeros((count, classes)), np.zeros(count)
    for video in sorted(videos, key=lambda video: -len(video.labels)):
        own = np.unique(video.labels)
        index = min(range(count), key=lambda i: (bool(folds[i]), holds[i, own].sum(), segments[i], len(folds[i])))
        folds[index].append(video)
        holds[index, own] += 1
        segments[index] += max(1, len(video.labels))
    return folds


def without(folds: Folds, index: int) -> list[LabelledVideo]:
    return [video for other, fold in enumerate(folds) if other != index for video in fold]


def segment_count(videos: Sequence[LabelledVideo]) -> int:
    return sum(len(video.labels) for video in videos)


def with_known_classes(folds: Folds) -> Folds:
    """Of each fold, the videos whose classes the other folds mostly show, as training does for a user's videos."""
    kept = []
    for index, fold in enumerate(folds):
        seen = [label for video in without(folds, index) for label in video.labels]
        kept.append([video for video in fold if np.isin(video.labels, seen).sum() >= 0.75 * len(video.labels)])
    return kept


def _pieces(video: LabelledVideo) -> list[LabelledVideo]:
    """A lone recording, cut between segments into stretches that stand in for videos."""
    order = np.argsort(video.spans[:, 0])
    spans, labels = video.spans[order], video.labels[order]
    groups = [group for group in np.array_split(np.arange(len(spans)), _FOLDS) if len(group)]
    cuts = [round(float(spans[a[-1], 1] + spans[b[0], 0]) / 2) for a, b in pairwise(groups)]
    pieces = []
    for first, stop in pairwise(sorted({0, video.rows, *(min(max(cut, 0), video.rows) for cut in cuts)})):
        inside = spans.clip(first - 0.5, stop - 0.5) - first
        kept = np.diff(inside)[:, 0] > np.diff(spans)[:, 0] / 2
        pieces.append(replace(video, first=first, rows=stop - first, spans=inside[kept], labels=labels[kept]))
    return pieces if any(len(piece.labels) for piece in pieces) else [video]
