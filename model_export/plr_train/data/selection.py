"""Which videos a run learns from, and whose labels it sees. No feature file is opened here."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Annotations, Video, in_subset, only_labelled, subsets_of, without_ambiguous
from plr.core.arrays import IntArray
from plr.core.errors import InputError, quoted
from plr.core.names import VideoIds
from plr.inputs.folder import RecordingFolder
from plr.inputs.listing import count_by_subfolder

log = logging.getLogger(__name__)

_SHARE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(%?)")


class TrainingVideos:
    """The videos of one subset, and the feature files that belong to no other."""

    def __init__(self, annotations: Annotations, folder: RecordingFolder, subset: str | None = None) -> None:
        self._annotations, self._folder, self._subset = annotations, folder, annotations
        if (subsets := subsets_of(annotations)) or subset is not None:
            # "validation" is the training set in some published files and the test set in others: never guessed.
            self._subset = in_subset(annotations, subset or ("training" if "training" in subsets else "train"))

    def labelled(self, ids: Sequence[str] | None = None, *, skip_missing: bool = False) -> Annotations:
        """The videos with labels, or those of them that `ids` names. No other label gets past this point."""
        labelled = only_labelled(self._subset)
        names = list(labelled) if ids is None else VideoIds(labelled).resolve(ids, "--labelled", "this subset's labels")
        return without_ambiguous({name: labelled[name] for name in self._own(names, skip_missing)})

    def drawn(self, share: float, seed: int, *, skip_missing: bool = False) -> Annotations:
        """The videos that keep their labels in the paper's split."""
        labelled = self.labelled(skip_missing=skip_missing)
        kept = draw_labelled(labelled, share, seed)
        log.info("Drew %d of %d videos to keep their labels: %s.", len(kept), len(labelled), quoted(kept))
        return {name: labelled[name] for name in kept}

    def unlabelled(self, labelled: Annotations) -> Annotations:
        """The subset's other videos, without their segments, and the files that the annotations never mention."""
        names = self._own((name for name in self._subset if name not in labelled), skip_missing=True)
        # A near miss in spelling must not turn a test video into training data, so letter case is ignored too.
        mentioned = VideoIds(name.casefold() for name in self._annotations)
        files = [name for name in self._folder.names if not mentioned.matches(name.casefold())]
        files = self._of_subfolders(files, labelled)
        if files and (rule := self._folder.options.grid_rule) and not rule.grid(1, None, None):
            log.warning("Left out, as the annotations do not list them and so give no time grid: %s.", quoted(files))
            files = []
        hidden = sum(self._subset[name].segments is not None for name in names)
        log.info(
            f"Found {len(names) + len(files)} unlabelled videos: {hidden} whose labels are hidden, "
            f"{len(names) - hidden} listed without annotations and "
            f"{len(files)} feature files that the annotations never mention."
        )
        return {name: replace(self._subset[name], segments=None) for name in names} | dict.fromkeys(files, Video(None))

    def _of_subfolders(self, files: list[str], labelled: Annotations) -> list[str]:
        """Test videos often lie in a subfolder, so those stay out unless the labels show that subfolders are meant."""
        if not (nested := [name for name in files if "/" in name]):
            return files
        if any("/" in stem for stem in self._folder.stems(labelled).values()):
            log.warning(
                "Taken as unlabelled training data, though the labels never mention them: %s. "
                "If they are for testing, move them away or list them in another subset.",
                count_by_subfolder(nested),
            )
            return files
        log.info("Not trained on, as no labelled video is in a subfolder: %s.", count_by_subfolder(nested))
        return [name for name in files if "/" not in name]

    def _own(self, names: Iterable[str], skip_missing: bool) -> list[str]:
        """Those with a feature file. One that fits only loosely may not be a file of another subset as well."""
        present = self._folder.stems(names, skip_missing)
        outside = self._annotations.keys() - self._subset.keys()
        claimed = {stem: name for name in sorted(outside) for stem in self._folder.ids.matches(name)}
        for name, stem in present.items():
            if stem != name and stem in claimed:
                raise InputError(
                    f"the file of {stem!r} could belong to {name!r} or to {claimed[stem]!r}, which is outside this "
                    "subset; name each feature file exactly as its video"
                )
        return list(present)


def parse_share(text: str) -> float:
    """--label-rate: 0.1 or 10%."""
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
