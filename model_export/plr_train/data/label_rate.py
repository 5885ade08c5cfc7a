"""The paper's split: a share of each class's videos keeps its labels."""

import re

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations
from plr.core.arrays import IntArray
from plr.core.errors import InputError

_SHARE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(%?)")


def parse_share(text: str) -> float:
    """0.1 or 10%."""
    if text.strip() == "1":
        raise InputError("--label-rate is '1', which could be all labels or a hundredth; write 100% or 1%")
    match = _SHARE.fullmatch(text.strip())
    share = float(match[1]) / (100 if match[2] else 1) if match else 0.0
    if not 0 < share <= 1:
        raise InputError(f"--label-rate is {text!r:.60}; give a share above 0 and up to 100%, written as 0.1 or 10%")
    return share


def draw_labelled(videos: Annotations, share: float, seed: int) -> list[str]:
    """Sorted ids that hold `share` of each class's videos, rounded, and at least one. None of them can be spared.

    Videos in which nothing happens count as one more class, which may round to none.
    """
    # RandomState, whose stream NumPy promises never to change.
    names = sorted(videos)
    names = [names[index] for index in np.random.RandomState(seed).permutation(len(names))]
    shown = [{str(segment.label) for segment in videos[name].segments or ()} for name in names]
    column = {label: index for index, label in enumerate(sorted(set().union(*shown)))}
    holds = np.zeros((len(names), len(column) + 1), np.bool_)
    for index, labels in enumerate(shown):
        holds[index, [column[label] for label in labels] or -1] = True
    # The margin keeps an exact half, such as 0.58 x 25, from rounding down.
    quota = np.floor(share * holds.sum(axis=0) + 0.5 + 1e-9).astype(np.int64)
    quota[:-1] = np.maximum(quota[:-1], 1)

    # Thrift favours videos with many classes, so it is used only where a plain draw exceeds the share.
    plain = _cover(holds, quota, thrifty=False)
    within = len(plain) <= round(share * len(names))
    return sorted(names[i] for i in (plain if within else min(plain, _cover(holds, quota, thrifty=True), key=len)))


def _cover(holds: NDArray[np.bool_], quota: IntArray, *, thrifty: bool) -> list[int]:
    """Rows of `holds` [videos, classes] that fill each class's quota, the rarest class first.

    A class takes its earliest videos, or if `thrifty` those that serve the most classes that are still short.
    """
    short = quota.copy()
    taken: list[int] = []
    for label in np.argsort(holds.sum(axis=0), kind="stable"):
        free = np.setdiff1d(np.flatnonzero(holds[:, label]), taken).tolist()
        while short[label] > 0:
            taken.append(free.pop(int((holds[free] & (short > 0)).sum(axis=1).argmax()) if thrifty else 0))
            short -= holds[taken[-1]]
    needed = []
    for index in taken:
        if (short[holds[index]] < 0).all():
            short += holds[index]
        else:
            needed.append(index)
    return needed
