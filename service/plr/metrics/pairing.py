"""Deciding which videos of a truth file and a predictions file are scored against each other."""

import logging
from collections import defaultdict

from plr.core.annotations import Annotations, Segment, Video, in_subset, subsets_of
from plr.core.errors import InputError, some
from plr.core.names import VideoIds

log = logging.getLogger(__name__)


def pair(
    truth: Annotations, predictions: Annotations, subset: str | None, *, quiet: bool = False
) -> tuple[Annotations, Annotations, str | None]:
    """-> the truth to score against, the predictions under the truth's ids, and the subset's name"""
    ids = VideoIds(truth)
    found: defaultdict[str, list[Segment]] = defaultdict(list)
    for name, video in predictions.items():
        found[ids.find(name) or name].extend(video.segments or ())
    known = {name: truth[name] for name in found if name in truth}
    if found and not known:
        raise InputError(
            f"the predictions are for {some(found, 3)} and the truth for {some(truth, 3)}; "
            "give files for the same videos"
        )
    if not subsets_of(truth):
        subset = None
    elif subset is None:
        choices = subsets_of(known) or subsets_of(truth)
        if len(choices) > 1:
            raise InputError(f"the predictions span the subsets {some(choices)}; choose one with --subset")
        subset = choices[0]

    chosen = truth if subset is None else in_subset(truth, subset)
    scored = {name: video for name, video in chosen.items() if video.segments is not None}
    if known and not known.keys() & scored.keys():
        raise InputError(f"the truth has no labels for {some(known, 3)} in this subset; check --subset")
    paired = {name: Video(listed) for name, listed in found.items() if name in scored or name not in truth}
    for names, consequence in (
        (known.keys() - scored.keys(), "Not scored, as the truth has no labels for them in this subset"),
        (found.keys() - truth.keys(), "Not in the truth, so their predictions count as wrong"),
        (scored.keys() - found.keys(), "Not in the predictions, so their segments count as missed"),
        (_labels(paired) - _labels(scored), "Predicted classes that the truth lacks, left out of mAP"),
    ):
        if names and not quiet:
            log.warning("%s: %s.", consequence, some(sorted(names)))
    return scored, paired, subset


def _labels(annotations: Annotations) -> set[str]:
    return {segment.label or "" for video in annotations.values() for segment in video.segments or ()}
