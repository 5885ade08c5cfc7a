"""A policy's three decoders: `viterbi` and `durations` for log posteriors, and `detections` for overlapping spans.

The last two use class priors: how long each class lasts and which comes next, counted on labelled recordings.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from plr.core.annotations import Segment
from plr.core.arrays import FloatArray, IntArray, logit
from plr.schemas.records import ClassPrior
from plr.timeline.stages import ScoredSpans

# Windows overlap and err together, so the shortest class's usual event counts as at most this many observations.
_OBSERVATIONS = 3
# Lengths are told apart up to this many spreads above the usual one, and up to this many steps.
_SPREADS, _MOST_STEPS = 3, 2048
# Neighbouring detections may overlap by this share of their lengths, and then meet in between.
_OVERLAP_SHARE = 0.15
_MIN_CONFIDENCE = 0.01
# A gap under this share of the shorter segment is none.
_TOUCHING_SHARE = 0.1
# A class's spread starts from this one, as if from this many segments, and stays above the least.
_START_SPREAD, _START_COUNT, _LEAST_SPREAD = 0.6, 3, 0.2


def transition_matrix(states: int, stay: float, enter: float, leave: float, cross: float) -> FloatArray:
    """[from, to]. State 0 is the background."""
    matrix = np.full((states, states), cross)
    matrix[0], matrix[:, 0] = enter, leave
    np.fill_diagonal(matrix, stay)
    return matrix / matrix.sum(axis=1, keepdims=True)


def viterbi(scores: FloatArray, transitions: FloatArray) -> tuple[IntArray, IntArray]:
    """Log emissions [T, S] and log transitions -> where each run of the best path begins, and its state"""
    best, work, reduce = np.array(scores, np.float64), np.empty_like(transitions), np.maximum.reduce
    for before, now in zip(best[:, :, None], best[1:], strict=False):
        now += reduce(np.add(before, transitions, work))
    # No pointers are kept: a run began at the last step where staying was not the best way in.
    firsts, states, stop = [], [int(best[-1].argmax())], len(best) - 1
    reach = 16
    while stop:
        first = max(stop - reach, 0)
        came_from = (best[first:stop] + transitions[:, states[-1]]).argmax(axis=1)
        if len(changes := np.flatnonzero(came_from != states[-1])):
            stop, reach = first + int(changes[-1]), 16
            firsts.append(stop + 1)
            states.append(int(came_from[changes[-1]]))
        else:
            stop, reach = first, min(2 * reach, 4096)
    return np.array([0, *firsts[::-1]]), np.array(states[::-1])


def decode_durations(
    scores: FloatArray, rate: float, priors: Mapping[str, ClassPrior], classes: Sequence[str], evidence_weight: float
) -> tuple[IntArray, IntArray]:
    """Log posteriors [T, 1 + C] at `rate` steps a second -> where each run begins, and its state

    Each run is scored as a whole, with its class's usual length and what usually comes next. Unlike a Markov chain,
    that can cut one long stretch of a class into the events that it holds.
    """
    known = {state: priors[name] for state, name in enumerate(classes, 1) if name in priors}
    steps, states = scores.shape
    shortest = min((prior.seconds * rate for prior in known.values()), default=1.0)
    longest = {state: prior.seconds * rate * math.exp(_SPREADS * prior.spread) for state, prior in known.items()}
    reach = math.ceil(min(max([2, *longest.values()]), _MOST_STEPS, steps + 1))

    # Column j is for a run of `reach - j` steps, and the first also for any longer one.
    by_length = np.zeros((states, reach))
    for state, prior in known.items():
        surprise = np.log(np.arange(reach, 0, -1) / (prior.seconds * rate)) / prior.spread
        # Student's t, so that an unusual length is unlikely but never ruled out.
        by_length[state] = -3 * np.log1p(surprise**2 / 5)
        if classes[state - 1] in prior.touching and longest[state] <= reach:
            # Or a long enough series of repetitions would be cheaper as one.
            by_length[state, : max(reach - math.ceil(longest[state]), 1)] = -np.inf
    with np.errstate(divide="ignore"):
        transitions = np.log(_run_transitions(priors, classes))
    weight = evidence_weight * min(_OBSERVATIONS / shortest, 1)
    return _best_runs(np.pad(weight * scores, ((1, 0), (0, 0))).cumsum(axis=0), by_length, transitions)


def _best_runs(sums: FloatArray, by_length: FloatArray, transitions: FloatArray) -> tuple[IntArray, IntArray]:
    """`sums` [T + 1, S] holds the scores of all steps before each time."""
    (times, states), reach = sums.shape, by_length.shape[1]
    # The best path up to a run that begins at a time, less `sums` there. Column `reach + t` is time t.
    begun = np.full((states, reach + times), -np.inf)
    begun[:, reach] = 0
    ended, picked, each = np.zeros_like(sums), np.zeros(sums.shape, np.int16), np.arange(states)
    for time in range(1, times):
        # The oldest column stands for all before it.
        np.maximum(begun[:, time], begun[:, time - 1], out=begun[:, time])
        runs = begun[:, time : time + reach] + by_length
        picked[time] = pick = runs.argmax(axis=1)
        ended[time] = now = runs[each, pick] + sums[time]
        begun[:, reach + time] = (now[:, None] + transitions).max(axis=0) - sums[time]

    found, time, state = [], times - 1, int(ended[-1].argmax())
    while time:
        column = time + int(picked[time, state])
        if column == time:
            column = int(begun[state, :time].searchsorted(begun[state, time]))
        found.append((time := column - reach, state))
        state = int((ended[time] + transitions[:, state]).argmax())
    firsts, path = np.array(found[::-1]).T
    return firsts, path


def _middles(spans: FloatArray) -> FloatArray:
    return spans + _OVERLAP_SHARE * np.diff(spans) * [1, -1]


def chain_shares(found: ScoredSpans, order: FloatArray) -> FloatArray:
    """Each detection's chance if only one timeline can be true. `order` [C, C] scores a class after another.

    A timeline is a chain of detections whose middles do not overlap. Its weight is the product of their odds, and of
    how usual each step from one class to the next is. A detection gets the share of all that weight which includes it.
    """
    middles, odds = _middles(found.spans), logit(found.confidence)
    up_to, total = _chain_weights(middles, found.labels, odds, order)
    onwards, _ = _chain_weights(-middles[:, ::-1], found.labels, odds, order.T)
    return np.exp(up_to + onwards - odds - total).clip(max=1)


def best_timeline(found: ScoredSpans, std: FloatArray, order: FloatArray, floor: float) -> ScoredSpans:
    """Overlapping detections -> the one timeline that is expected to hold the most right records.

    A record's confidence is its `chain_shares`. `std` [N, 2] is each edge's uncertainty.
    """
    likely = found.confidence > _MIN_CONFIDENCE
    found, std = found.take(likely), std[likely]
    middles, found = _middles(found.spans), found._replace(confidence=chain_shares(found, order))
    chosen = _best_chain(middles, found.confidence - floor)

    spans, variance = found.spans[chosen], std[chosen] ** 2 + 1e-12
    overlap = np.maximum(spans[:-1, 1] - spans[1:, 0], 0)
    # The surer edge gives way less, and neither gives up its middle.
    meeting = spans[:-1, 1] - overlap * variance[:-1, 1] / (variance[:-1, 1] + variance[1:, 0])
    meeting = meeting.clip(middles[chosen[:-1], 1], middles[chosen[1:], 0])
    spans[:-1, 1][overlap > 0] = spans[1:, 0][overlap > 0] = meeting[overlap > 0]
    return found.take(chosen)._replace(spans=spans)


def _sort_by_end(spans: FloatArray) -> tuple[list[int], list[int]]:
    """-> the spans in order of their ends, and for each how many of those are over when it starts"""
    order = np.argsort(spans[:, 1], kind="stable")
    over = np.minimum(spans[order, 1].searchsorted(spans[order, 0], "right"), np.arange(len(order)))
    return order.tolist(), over.tolist()


def _chain_weights(
    spans: FloatArray, labels: IntArray, odds: FloatArray, order: FloatArray
) -> tuple[FloatArray, float]:
    """-> the log weight of the chains that end with each span, and of all chains"""
    # Of the chains among the first n spans, by their last class. The last column is the empty chain.
    among = np.full((len(spans) + 1, len(order) + 1), -np.inf)
    among[0, -1] = 0
    into, ending = np.pad(order.T, ((0, 0), (0, 1))), np.empty(len(spans))
    for count, (index, over) in enumerate(zip(*_sort_by_end(spans), strict=True)):
        label = labels[index]
        ending[index] = np.logaddexp.reduce(among[over] + into[label]) + odds[index]
        among[count + 1] = among[count]
        among[count + 1, label] = np.logaddexp(among[count, label], ending[index])
    return ending, float(np.logaddexp.reduce(among[-1]))


def _best_chain(spans: FloatArray, gains: FloatArray) -> IntArray:
    """Weighted interval scheduling -> indices, in order of time"""
    order, over = _sort_by_end(spans)
    best = [0.0]
    for gain, before in zip(gains[order].tolist(), over, strict=True):
        best.append(max(best[-1], best[before] + gain))
    chosen, count = [], len(order)
    while count:
        if best[count] > best[count - 1]:
            chosen.append(order[count - 1])
            count = over[count - 1]
        else:
            count -= 1
    return np.array(chosen[::-1], np.int64)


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


def _run_transitions(priors: Mapping[str, ClassPrior], classes: Sequence[str]) -> FloatArray:
    """[1 + C, 1 + C]: the chance of each run after another, the background first. Only repeaters follow themselves."""
    totals = np.array([priors[name].count if name in priors else 0 for name in classes])
    touching = _count_successions(priors, classes, "touching")
    counts = np.pad(touching, (1, 0))
    counts[0, 1:], counts[1:, 0] = (np.maximum(totals - touching.sum(axis=axis), 0) for axis in (0, 1))
    chances = _smooth_counts(counts)[0] * ((counts > 0) | ~np.eye(len(counts), dtype=np.bool_))
    return chances / chances.sum(axis=1, keepdims=True)
