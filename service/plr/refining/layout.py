"""Keeping the arrangement of a video's segments while their edges move.

Edges that touched still touch, separate segments do not overlap, and segments keep their order. Two
segments have no order to keep if one lies inside the other.
"""

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray
from plr.refining.rough import TOUCHING_SECONDS

# Edges that cross first meet each other. In a crowd that may not settle, so then the earlier edge gives way,
# and then both go back to where they were. Going back can spread through a whole crowd, so at last only crushed
# segments go back, and are held there while the others give way. These are the rounds at which each phase ends.
_MEET, _GIVE_WAY, _GO_BACK, _HOLD = 4, 12, 16, 40
# A segment that keeps less than this share of its length goes back.
_SHORTEST = 0.1
# Each segment is held against this many that start next. In a crowd, of the others only those that cross it most.
_NEIGHBOURS = 16


def keep_layout(
    given: FloatArray, moved: FloatArray, std: FloatArray, fixed: NDArray[np.bool_] | None = None
) -> FloatArray:
    """Adjust `moved` [N, 2], touching nothing that is not in conflict. The surer edge gives way less.

    Segments that are `fixed` [N] come back as given. So do those that end before they start, which hold nothing back.
    """
    if np.array_equal(given, moved):
        return given
    spans, rows = given.astype(np.float64), np.flatnonzero(given[:, 1] > given[:, 0])
    instants = _number_instants(given[rows])
    # What is shorter than a microsecond touches itself, so it has no room to move.
    stays = (instants[:, 0] == instants[:, 1]) | (False if fixed is None else fixed[rows])
    moved, std = np.where(stays[:, None], given[rows], moved[rows]), np.where(stays[:, None], 1.0, std[rows])
    spans[rows] = _settle(given[rows], moved, std, instants, stays)
    return spans


def _settle(
    given: FloatArray, moved: FloatArray, std: FloatArray, instants: IntArray, fixed: NDArray[np.bool_]
) -> FloatArray:
    # Where one segment ends and another starts, all edges are one joint, with one place and their summed weight.
    edges, old = instants.ravel(), given.ravel()
    joint = np.where(np.isin(edges, np.intersect1d(*instants.T)), len(edges) + edges, np.arange(len(edges)))
    weight = 1 / np.maximum(std.ravel(), 1e-9) ** 2
    sureness = np.bincount(joint, weight)
    place = np.bincount(joint, weight * moved.ravel()) / np.maximum(sureness, 1e-300)
    lowest, highest = np.full(len(place), np.inf), np.full(len(place), -np.inf)
    np.minimum.at(lowest, joint, moved.ravel())
    np.maximum.at(highest, joint, moved.ravel())
    place = np.minimum(np.maximum(place, lowest), highest)
    pinned = np.bincount(joint, np.repeat(fixed, 2)) > 0
    back = stays = pinned[joint]

    for attempt in range(_HOLD):
        place[joint[back]] = old[back]
        spans = place[joint].reshape(-1, 2)
        earlier, later = joint[_crossed_edges(instants, spans)]
        crushed = (np.diff(spans)[:, 0] < _SHORTEST * np.diff(moved)[:, 0]) & ~fixed
        if not (len(earlier) or crushed.any()):
            return np.where(stays.reshape(-1, 2), given, spans)
        back = pinned[joint] | np.repeat(crushed, 2)
        if attempt >= _GO_BACK:
            pinned[joint[back]] = True
        elif attempt >= _GIVE_WAY:
            back |= np.isin(joint, [earlier, later])
            continue
        share = (attempt < _MEET) * ~pinned[later] * sureness[earlier]
        meeting = place[later] + (place[earlier] - place[later]) * share / (sureness[earlier] + sureness[later])
        meeting = np.where(pinned[earlier], place[earlier], meeting)
        pushed = pinned[earlier] | (attempt < _MEET)
        np.minimum.at(place, earlier, meeting)
        np.maximum.at(place, later[pushed], meeting[pushed])
    return given


def _number_instants(spans: FloatArray) -> IntArray:
    """Each edge's rank in time [N, 2]. Edges that touch share one."""
    times, places = np.unique(spans, return_inverse=True)
    return np.cumsum(np.diff(times, prepend=times[:1]) > TOUCHING_SECONDS, dtype=np.int64)[places].reshape(-1, 2)


def _crossed_edges(instants: IntArray, spans: FloatArray) -> IntArray:
    """Pairs of edges [2, M], as indices into the flat spans, of which the first must not lie after the second."""
    order = np.argsort(instants[:, 0], kind="stable")
    # Only a later segment that now starts before this one ends can be in conflict with it.
    stops = np.minimum.accumulate(spans[order[::-1], 0])[::-1].searchsorted(spans[order, 1])
    reach = stops - np.arange(len(order)) - 1
    first, step = np.nonzero(np.arange(min(reach.max(initial=0), _NEIGHBOURS)) < reach[:, None])
    pairs = order[np.stack([first, first + step + 1])]
    if (reach > _NEIGHBOURS).any():
        # With time reversed, the same search finds the segments before each one that now lie latest.
        before = _earliest_successors(-instants[:, ::-1], -spans[:, ::-1])[::-1]
        pairs = np.hstack([pairs, _earliest_successors(instants, spans), before])
    (starts, ends), (one, other) = instants.T, pairs
    apart = starts[other] >= ends[one]
    follows = (starts[other] > starts[one]) & (ends[other] > ends[one]) & ~apart
    rules = (1, 0, apart), (0, 0, follows), (1, 1, follows)
    return np.hstack([2 * pairs[:, bound & (spans[one, a] > spans[other, b])] + [[a], [b]] for a, b, bound in rules])


def _earliest_successors(instants: IntArray, spans: FloatArray) -> IntArray:
    """Pairs of segments [2, M] that show a crossing if there is any, found in O(N log² N).

    Each is paired with the one that now starts first of those that began after its end, and with the ones that now
    start first and end first of those that both began and ended later.
    """
    count, order = len(spans), np.lexsort([-instants[:, 1], instants[:, 0]])
    instants, by_time = instants[order], np.argsort(spans[order].T, axis=1)
    # A running minimum of ranks also says whose it is. The rank `count` is nobody's.
    ranks, best = np.argsort(by_time, axis=1), np.full((3, count), count)
    best[2] = np.minimum.accumulate(np.append(ranks[0], count)[::-1])[::-1][instants[:, 0].searchsorted(instants[:, 1])]
    last_end_first = np.argsort(-instants[:, 1], kind="stable")
    # In blocks of 2, 4, 8... by start, the first half looks at those of the second half that ended later.
    for level in range(count.bit_length()):
        walk = last_end_first[np.argsort(last_end_first >> level + 1, kind="stable")]
        second, restart = (walk >> level) % 2 == 1, (walk >> level + 1) * (count + 1)
        seen = np.minimum.accumulate(np.where(second, ranks[:, walk], count) - restart, axis=1) + restart
        best[:2, walk] = np.minimum(best[:2, walk], np.where(second, count, seen))
    kind, one = np.nonzero(best < count)
    return order[np.stack([one, by_time[kind % 2, best[kind, one]]])]
