"""A semi-Markov decoder: each run is scored as a whole, with its class's usual length and what usually comes next.

Unlike a Markov chain it can cut one long stretch of a class into the events that it holds.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.schemas.records import ClassPrior
from plr.timeline.class_priors import run_transitions

# Windows overlap and err together, so the shortest class's usual event counts as at most this many observations.
_OBSERVATIONS = 3
# Lengths are told apart up to this many spreads above the usual one, and up to this many steps.
_SPREADS, _MOST_STEPS = 3, 2048


def decode_durations(
    scores: FloatArray, rate: float, habits: Mapping[str, ClassPrior], classes: Sequence[str], evidence: float
) -> tuple[IntArray, IntArray]:
    """Log posteriors [T, 1 + C] at `rate` steps a second -> where each run begins, and its state"""
    known = {state: habits[name] for state, name in enumerate(classes, 1) if name in habits}
    steps, states = scores.shape
    shortest = min((habit.seconds * rate for habit in known.values()), default=1.0)
    longest = {state: habit.seconds * rate * math.exp(_SPREADS * habit.spread) for state, habit in known.items()}
    reach = math.ceil(min(max([2, *longest.values()]), _MOST_STEPS, steps + 1))

    # Column j is for a run of `reach - j` steps, and the first also for any longer one.
    by_length = np.zeros((states, reach))
    for state, habit in known.items():
        surprise = np.log(np.arange(reach, 0, -1) / (habit.seconds * rate)) / habit.spread
        # Student's t, so that an unusual length is unlikely but never ruled out.
        by_length[state] = -3 * np.log1p(surprise**2 / 5)
        if classes[state - 1] in habit.touching and longest[state] <= reach:
            # Or a long enough series of repetitions would be cheaper as one.
            by_length[state, : max(reach - math.ceil(longest[state]), 1)] = -np.inf
    with np.errstate(divide="ignore"):
        transitions = np.log(run_transitions(habits, classes))
    weight = evidence * min(_OBSERVATIONS / shortest, 1)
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
