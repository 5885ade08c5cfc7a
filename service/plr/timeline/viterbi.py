"""The temporal record layer's hidden Markov model."""

import numpy as np

from plr.core.arrays import FloatArray, IntArray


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
