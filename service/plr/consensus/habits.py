"""How each person errs, judged by the others: how late their edges are, how scattered, and how often they are right."""

from typing import NamedTuple

import numpy as np

from plr.core.arrays import FloatArray, IntArray, logit

_ROUNDS = 12
# Everybody is taken to be like the others until this many of their own edges or votes say otherwise.
_BENEFIT_OF_DOUBT = 10
_USUALLY_RIGHT = 0.9
# Degrees of freedom of Student's t. People's errors have heavy tails.
_FREEDOM = 3.0
MEDIAN_IN_SPREADS = 0.6745
# A habit moves an edge by at most this share of its segment's length.
_MOST_MOVED = 0.25
_FAR = 1e15


class Habits(NamedTuple):
    """Of P people."""

    late_s: FloatArray  # [P, 2], for starts and ends
    scatter_s: FloatArray  # [P, 2]
    # [P]: how often each is right about whether there is an event.
    reliability: FloatArray

    @classmethod
    def alike(cls, people: int) -> "Habits":
        return cls(np.zeros((people, 2)), np.ones((people, 2)), np.full(people, _USUALLY_RIGHT))

    def take(self, people: IntArray) -> "Habits":
        return Habits._make(part[people] for part in self)

    @property
    def vote_weights(self) -> FloatArray:
        return logit(self.reliability.clip(0.55, 0.995))

    def undone(self, person: int, spans_s: FloatArray) -> FloatArray:
        most_s = _MOST_MOVED * np.diff(spans_s)
        return spans_s - self.late_s[person].clip(-most_s, most_s)


class Votes(NamedTuple):
    """One row for each person who looked at each event's video."""

    events: IntArray
    people: IntArray
    has_it: FloatArray
    edges_s: FloatArray  # [rows, 2], NaN where they have none


def fit_habits(votes: Votes, people: int) -> Habits:
    late_s, scatter_s = zip(*(_fit_edges(votes, side, people) for side in (0, 1)), strict=True)
    habits = Habits.alike(people)._replace(late_s=np.stack(late_s, axis=1), scatter_s=np.stack(scatter_s, axis=1))
    # Dawid and Skene's method, with one chance of being right for each person.
    counts = np.bincount(votes.people, minlength=people) + _BENEFIT_OF_DOUBT
    for _ in range(_ROUNDS):
        odds = np.bincount(votes.events, habits.vote_weights[votes.people] * (2 * votes.has_it - 1))
        right = 1 - abs(votes.has_it - chance_of(odds)[votes.events])
        times_right = np.bincount(votes.people, right, people) + _BENEFIT_OF_DOUBT * _USUALLY_RIGHT
        habits = habits._replace(reliability=times_right / counts)
    return habits


def chance_of(log_odds: FloatArray) -> FloatArray:
    return (1 + np.tanh(log_odds / 2)) / 2


def _fit_edges(votes: Votes, side: int, people: int) -> tuple[FloatArray, FloatArray]:
    """Each edge is held against the others' mean. Only differences between people show, so habits sum to 0."""
    drawn = ~np.isnan(votes.edges_s[:, side])
    drawn &= np.bincount(votes.events, drawn)[votes.events] > 1
    events, who, edges_s = votes.events[drawn], votes.people[drawn], votes.edges_s[drawn, side]
    counts, late_s, scatter_s = np.bincount(who, minlength=people), np.zeros(people), np.ones(people)
    if not len(who):
        return late_s, scatter_s
    own = {person: np.flatnonzero(who == person) for person in np.flatnonzero(counts)}
    known = counts / (counts + _BENEFIT_OF_DOUBT)
    for number in range(_ROUNDS):
        weights, plain_s = scatter_s[who] ** -2, edges_s - late_s[who]
        others = np.bincount(events, weights)[events] - weights
        misses_s = plain_s - (np.bincount(events, weights * plain_s)[events] - weights * plain_s) / others
        # The others' mean errs too, and takes this share of each miss.
        own_share = 1 / (1 + weights / others)
        usual_s = max(float(np.median(abs(misses_s) * own_share**0.5)), 0.3 * float(abs(misses_s).mean()), 1e-6)
        for person, rows in own.items():
            # The mean of the middle half, as a median would stick to whole frames.
            middle = np.sort(misses_s[rows])[len(rows) // 4 : len(rows) - len(rows) // 4].mean()
            late_s[person] += 0.5 * (known[person] * (middle + late_s[person]) - late_s[person])
            found_s = (
                float(np.quantile(abs(misses_s[rows] - middle) * own_share[rows] ** 0.5, 0.68)) * MEDIAN_IN_SPREADS
            )
            scatter_s[person] = known[person] * max(found_s, usual_s / 2) + (1 - known[person]) * usual_s
        scatter_s[counts == 0] = usual_s
        scatter_s /= MEDIAN_IN_SPREADS
        if number:
            late_s[counts > 0] -= late_s[counts > 0].mean()
    return late_s, scatter_s


def agreed_edges(edges_s: FloatArray, voters: FloatArray, scatter_s: FloatArray) -> FloatArray:
    """Edges [E, P, 2], some NaN -> [E, 2]. `voters` [E, P] are 1 for those who have the event.

    A mean in which the careful count more, and an edge far from the rest less.
    """
    drawn, agreed_s = ~np.isnan(edges_s), np.nanmedian(edges_s, axis=1, keepdims=True)
    for _ in range(4):
        misses_s = np.nan_to_num(edges_s - agreed_s)
        weights = drawn / (_FREEDOM * scatter_s**2 + misses_s**2)
        agreed_s = agreed_s + (weights * misses_s).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    # Whoever lacks the event speaks for a shorter one, and whoever drew on past the edge for a longer. So they vote.
    beyond = (2 * voters[..., None] - 1) * np.array([-_FAR, _FAR])
    voted_s = np.median(np.where(drawn, edges_s, beyond), axis=1)
    return np.where(drawn.all(axis=1) | (abs(voted_s) > _FAR / 4), agreed_s[:, 0], voted_s)
