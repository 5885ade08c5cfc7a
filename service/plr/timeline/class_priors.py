"""How long each class lasts and which comes next, counted on labelled recordings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from plr.core.annotations import Segment
from plr.core.arrays import FloatArray
from plr.schemas.records import ClassPrior

# A gap under this share of the shorter segment is none.
_TOUCHING_SHARE = 0.1
# A class's spread starts from this one, as if from this many segments, and stays above the least.
_START_SPREAD, _START_COUNT, _LEAST_SPREAD = 0.6, 3, 0.2


def learn_class_priors(recordings: Iterable[Sequence[Segment]]) -> dict[str, ClassPrior]:
    log_lengths: defaultdict[str, list[float]] = defaultdict(list)
    follows, touches = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for recording in recordings:
        ordered = sorted((s.start, s.end, s.label) for s in recording if s.label and s.end - s.start >= 1e-6)
        for start, end, label in ordered:
            log_lengths[label].append(np.log(end - start))
        for (start, end, label), (next_start, next_end, next_label) in pairwise(ordered):
            follows[label][next_label] += 1
            if next_start - end <= _TOUCHING_SHARE * min(end - start, next_end - next_start):
                touches[label][next_label] += 1

    def fit_prior(label: str, own: list[float]) -> ClassPrior:
        spread = np.sqrt((len(own) * np.var(own) + _START_COUNT * _START_SPREAD**2) / (len(own) - 1 + _START_COUNT))
        return ClassPrior(
            count=len(own),
            seconds=float(f"{np.exp(np.mean(own)):.4g}"),
            spread=round(max(float(spread), _LEAST_SPREAD), 3),
            followed_by=follows[label],
            touching=touches[label],
        )

    return {label: fit_prior(label, own) for label, own in sorted(log_lengths.items())}


def _count_successions(priors: Mapping[str, ClassPrior], classes: Sequence[str], field: str) -> FloatArray:
    counts, index = np.zeros((len(classes), len(classes))), {name: place for place, name in enumerate(classes)}
    for name in priors.keys() & index.keys():
        for other, count in getattr(priors[name], field).items():
            if other in index:
                counts[index[name], index[other]] = count
    return counts


def _smooth_counts(counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """-> the chance of each column given the row, and regardless. Witten and Bell's: a varied row is trusted less."""
    overall = (counts.sum(axis=0) + 1) / (counts.sum() + len(counts))
    doubt = np.count_nonzero(counts, axis=1)[:, None] + 2
    return (counts + doubt * overall) / (counts.sum(axis=1, keepdims=True) + doubt), overall


def order_scores(priors: Mapping[str, ClassPrior], classes: Sequence[str]) -> FloatArray:
    """[C, C]: the log of how much likelier a class is after another than anywhere, less what it is on average.

    Without that, a class that repeats would be rewarded for every further record, right or wrong.
    """
    after, overall = _smooth_counts(_count_successions(priors, classes, "followed_by"))
    scores = np.log(after / overall)
    return scores - (after * scores).sum(axis=1, keepdims=True)


def run_transitions(priors: Mapping[str, ClassPrior], classes: Sequence[str]) -> FloatArray:
    """[1 + C, 1 + C]: the chance of each run after another, the background first. Only repeaters follow themselves."""
    totals = np.array([priors[name].count if name in priors else 0 for name in classes])
    touching = _count_successions(priors, classes, "touching")
    counts = np.pad(touching, (1, 0))
    counts[0, 1:], counts[1:, 0] = (np.maximum(totals - touching.sum(axis=axis), 0) for axis in (0, 1))
    chances = _smooth_counts(counts)[0] * ((counts > 0) | ~np.eye(len(counts), dtype=np.bool_))
    return chances / chances.sum(axis=1, keepdims=True)
