"""Deciding which videos of a truth file and a predictions file are scored against each other."""

import logging

from plr.core.annotations import Annotations, in_subset, only_labelled, subsets_of, without_ambiguous
from plr.core.errors import InputError, errors_about, quoted
from plr.core.names import VideoIds
from plr.core.segments import check_order
from plr.metrics.refinement import is_unrefined

log = logging.getLogger(__name__)


def pair(
    truth: Annotations, predictions: Annotations, subset: str | None, *, quiet: bool = False
) -> tuple[Annotations, Annotations, str | None]:
    """-> the truth to score against, the predictions under the truth's ids, and the subset's name

    `quiet` is for the file that the predictions were refined from, whose faults they show too.
    """
    ids, spellings = VideoIds(truth), dict[str, str]()
    for name in predictions:
        true_name = ids.find(name) or name
        if spellings.setdefault(true_name, name) != name:
            raise InputError(
                f"the predictions for {quoted([spellings[true_name], name])} are both for the true video "
                f"{true_name!r}; give each video one id"
            )
    found = {true_name: predictions[name] for true_name, name in spellings.items()}
    known = {name: truth[name] for name in found if name in truth}
    if found and not known:
        raise InputError(
            f"the predictions are for {quoted(found, 3)} and the truth for {quoted(truth, 3)}; "
            "give files for the same videos"
        )
    if subset is None and subsets_of(truth):
        choices = subsets_of(known) or subsets_of(truth)
        if len(choices) > 1:
            raise InputError(f"the predictions span the subsets {quoted(choices)}; choose one with --subset")
        subset = choices[0]

    chosen = truth if subset is None else in_subset(truth, subset)
    scored = without_ambiguous(only_labelled(chosen), quiet=quiet)
    if known and not known.keys() & scored.keys():
        raise InputError(f"the truth has no labels for {quoted(known, 3)} in this subset; check --subset")
    paired = {name: video for name, video in found.items() if name in scored or name not in truth}
    named = subset if subsets_of(truth) else None
    if quiet:
        return scored, paired, named
    for role, annotations in (("truth", scored), ("predictions", paired)):
        _check_order(role, annotations)
    for names, consequence in (
        (known.keys() - scored.keys(), "Not scored, as the truth has no labels for them in this subset"),
        (found.keys() - truth.keys(), "Not in the truth, so their predictions count as wrong"),
        (scored.keys() - found.keys(), "Not in the predictions, so their segments count as missed"),
        (_labels(paired) - _labels(scored), "Predicted classes that the truth lacks, left out of mAP"),
    ):
        if names:
            log.warning("%s: %s.", consequence, quoted(sorted(names)))
    for kind, how in (("labelled", "with their labels"), ("unlabelled", "as unlabelled videos")):
        if seen := [name for name, video in paired.items() if video.trained_on == kind and name in scored]:
            log.warning(
                "The model trained on %d of the %d scored videos, %s, so the scores may overstate how it does on "
                "new ones: %s.",
                len(seen),
                len(scored),
                how,
                quoted(sorted(seen)),
            )
    return scored, paired, named


def _check_order(role: str, annotations: Annotations) -> None:
    """Empty segments pass: published files hold a few, and the toolkit scores them."""
    for name, video in annotations.items():
        for number, segment in enumerate(video.segments or (), 1):
            if segment.end < segment.start and not is_unrefined(segment):
                with errors_about(f"{role}: video {name!r}: segment {number}"):
                    check_order(segment.start, segment.end)


def _labels(annotations: Annotations) -> set[str]:
    return {segment.label or "" for video in annotations.values() for segment in video.segments or ()}
