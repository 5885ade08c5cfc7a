"""All segments of a file as arrays, numbered by their video and class."""

from typing import NamedTuple

import numpy as np

from plr.core.annotations import Annotations, spans_of
from plr.core.arrays import FloatArray, IntArray
from plr.core.segments import pairs_within

# The ActivityNet toolkit drops true segments shorter than this, and copies that agree within it. In seconds.
_RESOLUTION = 1e-3

# The number of each (video, class). It grows as they are met.
Groups = dict[tuple[str, str], int]


class Grouped(NamedTuple):
    spans: FloatArray
    groups: IntArray

    @classmethod
    def of(cls, annotations: Annotations, numbers: Groups) -> "Grouped":
        listed = [(name, segment) for name, video in annotations.items() for segment in video.segments or ()]
        groups = [numbers.setdefault((name, segment.label or ""), len(numbers)) for name, segment in listed]
        return cls(spans_of([segment for _, segment in listed]), np.array(groups, np.int64))

    @classmethod
    def of_truth(cls, annotations: Annotations, numbers: Groups) -> "Grouped":
        spans, groups = cls.of(annotations, numbers)
        long_enough = spans[:, 1] - spans[:, 0] >= _RESOLUTION
        spans, groups = spans[long_enough], groups[long_enough]
        one, other = pairs_within(spans, groups, spans, groups)
        copies = one[(np.abs(spans[one] - spans[other]) <= _RESOLUTION).all(axis=1) & (other < one)]
        return cls(np.delete(spans, copies, axis=0), np.delete(groups, copies))
