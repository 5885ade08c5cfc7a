"""Keeping the arrangement of a video's segments while their edges move.

Edges that touched still touch, separate segments do not overlap, and segments keep their order. Two
segments have no order to keep if one lies inside the other.
"""

import numpy as np

from plr.core.arrays import FloatArray, IntArray

# Edges that agree to this many decimals of a second touch.
_DECIMALS = 6
# Edges that cross first meet each other. In a crowd that may not settle, so then the earlier edge gives way,
# and at last both go back to where they were. These are the rounds at which each phase ends.
_MEET, _GIVE_WAY, _GO_BACK = 4, 12, 24
_SHORTEST = 0.1


def keep_layout(given: FloatArray, moved: FloatArray, std: FloatArray) -> FloatArray:
    """Adjust `moved` [N, 2], touching nothing that is not in conflict. The surer edge gives way less."""
    if np.array_equal(given, moved):
        return given
    old, rounded = given.ravel(), given.round(_DECIMALS)
    joint = _joints(rounded)
    weight = 1 / np.maximum(std.ravel(), 1e-9) ** 2
    # Edges of one joint share a single position and their summed weight.
    sureness = np.bincount(joint, weight)
    place = np.bincount(joint, weight * moved.ravel()) / np.maximum(sureness, 1e-300)
    lowest, highest = np.full(len(place), np.inf), np.full(len(place), -np.inf)
    np.minimum.at(lowest, joint, moved.ravel())
    np.maximum.at(highest, joint, moved.ravel())
    place = np.minimum(np.maximum(place, lowest), highest)

    for attempt in range(_GO_BACK):
        spans = place[joint].reshape(-1, 2)
        earlier, later = joint[_crossings(rounded, spans)]
        crushed = np.diff(spans)[:, 0] < _SHORTEST * np.diff(moved)[:, 0]
        back = np.repeat(crushed, 2)
        if not (len(earlier) or crushed.any()):
            return spans
        if attempt < _MEET:
            gap = place[earlier] - place[later]
            meeting = place[later] + gap * sureness[earlier] / (sureness[earlier] + sureness[later])
            np.minimum.at(place, earlier, meeting)
            np.maximum.at(place, later, meeting)
        elif attempt < _GIVE_WAY:
            np.minimum.at(place, earlier, place[later])
        else:
            back |= np.isin(joint, [earlier, later])
        place[joint[back]] = old[back]
    return given


def _joints(spans: FloatArray) -> IntArray:
    """A number for each edge [2N], shared by all the edges at a place where one segment ends and another starts."""
    edges = spans.ravel()
    has_length = spans[:, 1] > spans[:, 0]
    meetings = np.intersect1d(spans[has_length, 0], spans[has_length, 1])
    touching = np.isin(edges, meetings) & np.repeat(has_length, 2)
    return np.where(touching, len(edges) + meetings.searchsorted(edges), np.arange(len(edges)))


def _crossings(given: FloatArray, spans: FloatArray) -> IntArray:
    """Pairs of edges [2, M], as indices into the flat spans, of which the first must not lie after the second."""
    order = np.argsort(given[:, 0], kind="stable")
    given, spans = given[order], spans[order]
    # Only a later segment that now starts before this one ends can be in conflict with it.
    stops = np.minimum.accumulate(spans[::-1, 0])[::-1].searchsorted(spans[:, 1])
    pairs = [np.empty((2, 0), np.int64)]
    for one in np.flatnonzero(stops > np.arange(len(spans)) + 1):
        rest = slice(one + 1, stops[one])
        apart = given[rest, 0] >= given[one, 1]
        follows = (given[rest] > given[one]).all(axis=1)
        for own, theirs, bound in ((1, 0, apart), (0, 0, follows & ~apart), (1, 1, follows & ~apart)):
            depth = (spans[one, own] - spans[rest, theirs]) * bound
            if (crossed := np.flatnonzero(depth > 0)).size:
                # The deepest few are enough for one round, and bound the memory.
                others = order[one + 1 + crossed[np.argsort(-depth[crossed])[:8]]]
                pairs.append(np.stack([np.full(len(others), 2 * order[one] + own), 2 * others + theirs]))
    return np.concatenate(pairs, axis=1)
