"""Which segments of several people mean the same event."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray, IntArray

# People vote with their segments less this share at each end, which keeps repetitions apart though they touch.
_TRIMMED = 0.07


class Events(NamedTuple):
    """Of one class in one video, in order of time. Arrays are [events, people, 2], for the start and the end."""

    # Each person's first and last segment in the event, or -1.
    segments: IntArray
    # NaN where the person has none there, or one that runs on into the next event.
    edges: FloatArray

    @property
    def voters(self) -> FloatArray:
        """[events, people]: 1 for those who have it"""
        return (self.segments[..., 0] >= 0).astype(np.float64)


def find_events(spans: Sequence[FloatArray], weights: FloatArray) -> tuple[Events, Events]:
    """spans [N, 2] of each person -> the events that have at least half of the votes, and those of the other spans"""
    cores = [own + np.diff(own) * np.array([_TRIMMED, -_TRIMMED]) for own in spans]
    kept, used = _events(spans, cores, _stretches(cores, weights, float(weights.sum()) / 2 - 1e-9))
    left = [np.where(taken[:, None], np.nan, own) for own, taken in zip(cores, used, strict=True)]
    return kept, _events(spans, left, _stretches(left, weights, 1e-9))[0]


def _stretches(cores: Sequence[FloatArray], weights: FloatArray, least: float) -> FloatArray:
    """[E, 2]: where those who have a core weigh at least this much. Cores may be NaN."""
    cores = [own[~np.isnan(own[:, 0])] for own in cores]
    times = np.unique(np.concatenate(cores))
    votes = np.zeros(len(times))
    for own, weight in zip(cores, weights, strict=True):
        begun, ended = (np.sort(edges).searchsorted(times, "right") for edges in own.T)
        votes += weight * (begun > ended)
    return times[np.diff(votes >= least, prepend=False)].reshape(-1, 2)


def _events(
    spans: Sequence[FloatArray], cores: Sequence[FloatArray], stretches: FloatArray
) -> tuple[Events, list[NDArray[np.bool_]]]:
    """-> also whether each span belongs to any"""
    shape = len(stretches), len(spans), 2
    events, used = Events(np.full(shape, -1), np.full(shape, np.nan)), []
    for person, (own, core) in enumerate(zip(spans, cores, strict=True)):
        first, stop = stretches[:, 1].searchsorted(core[:, 0], "right"), stretches[:, 0].searchsorted(core[:, 1])
        used.append(first < stop)
        segments, edges = events.segments[:, person], events.edges[:, person]
        for index in np.argsort(own[:, 0], kind="stable"):
            if (reached := slice(first[index], stop[index])).start < reached.stop:
                segments[reached, 0] = np.where(segments[reached, 0] < 0, index, segments[reached, 0])
                segments[reached, 1] = index
                if segments[reached.start, 0] == index:
                    edges[reached.start, 0] = own[index, 0]
                edges[reached, 1] = np.nan
                edges[reached.stop - 1, 1] = own[index, 1]
    return events, used
