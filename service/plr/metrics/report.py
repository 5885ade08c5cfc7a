"""All that `plr evaluate` reports, and which videos of its files are scored against each other."""

import logging
import re
from collections.abc import Collection, Sequence
from math import fsum
from pathlib import Path
from statistics import fmean
from typing import Any

from plr.core.annotations import Annotations, Video, in_subset, named_for, only_labelled, subsets_of, without_ambiguous
from plr.core.errors import InputError, errors_about, quoted
from plr.core.files import refuse_overwriting
from plr.core.names import VideoIds
from plr.core.segments import check_order
from plr.core.tables import find_table, read_text
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions
from plr.metrics.refinement import Comparison, auroc, calibration_error, change_in_tiou, compare, is_unrefined
from plr.metrics.scores import Counts, bootstrap_interval, group_segments, score_detections, score_records, total_by
from plr.schemas.inputs import ReportOptions

log = logging.getLogger(__name__)


def build_report(
    truth: Path, files: Sequence[Path], thresholds: Sequence[float], formats: FormatOptions, options: ReportOptions
) -> dict[str, Any]:
    """What `--json` prints. `files` are the predictions, and any other records to score beside them."""
    predictions, *also = files
    before, plot, timeline, video = options.before, options.plot, options.timeline, options.video
    _check_pictures(plot, before, timeline, video)
    refuse_overwriting([plot, timeline], [truth, *files, before, options.users])
    all_truth = read_annotations(truth, formats)
    read = {path: read_annotations(path, formats) for path in (*files, before) if path}
    all_truth = named_for(all_truth, VideoIds(name for annotations in read.values() for name in annotations))
    true, predicted, subset = pair(all_truth, read[predictions], options.subset)
    variants = {str(predictions): predicted}
    variants |= {str(path): pair(all_truth, read[path], subset)[1] for path in also}
    given = pair(all_truth, read[before], subset, quiet=True)[1] if before else None
    formats.refuse_unused()
    if video is not None:
        (video,) = VideoIds(true).resolve([video], "--video", "the scored truth")
    user_of = users_of(sorted(set(true).union(*variants.values())), options.users, options.user_pattern)

    others = {name: record_report(true, found, user_of) for name, found in variants.items()}
    records = others.pop(str(predictions))
    # Where nothing happens there is no mAP, and false records still count.
    nothing_happens = bool(true) and not any(each.segments for each in true.values())
    detection = None if nothing_happens else score_detections(true, predicted, thresholds)
    comparison = None if given is None else compare(true, given, predicted)

    # The pictures are drawn last, so a refusal leaves earlier ones as they were.
    if plot and comparison:
        from plr.metrics.plots import save_comparison

        save_comparison(plot, comparison)
    if timeline:
        from plr.metrics.plots import save_timeline

        errors = {name: counts.fp + counts.fn for name, counts in score_records(true, predicted).recordings.items()}
        video = video or max(true, key=lambda name: errors.get(name, 0))
        lanes = {name: file.get(video, Video(())).segments or () for name, file in ({"truth": true} | variants).items()}
        save_timeline(timeline, video, lanes)
    optional = {"also": others, "refinement": comparison and _refinement_report(comparison)}
    return {
        "subset": subset,
        "videos": len(true),
        "tiou": list(thresholds),
        "average_map": detection and 100 * detection.average_map,
        "map": detection and (100 * detection.map).tolist(),
        "ap_per_class": detection and {label: (100 * ap).tolist() for label, ap in detection.ap.items()},
        "micro_f1": records["f1"],
        "records": records,
    } | {name: part for name, part in optional.items() if part}


def _check_pictures(plot: Path | None, before: Path | None, timeline: Path | None, video: str | None) -> None:
    for option, path in (("--plot", plot), ("--timeline", timeline)):
        if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{option} is {path}; give a .png, .svg or .pdf file")
    if plot and timeline and plot.resolve() == timeline.resolve():
        raise InputError(f"--plot and --timeline both name {plot}; give each picture its own file")
    if plot and not before:
        raise InputError("--plot draws what refining changed, so it needs --before; give that, or leave it out")
    if video is not None and not timeline:
        raise InputError("--video chooses what --timeline draws; give --timeline FILE, or leave it out")


def pair(
    truth: Annotations, predictions: Annotations, subset: str | None, *, quiet: bool = False
) -> tuple[Annotations, Annotations, str | None]:
    """-> the truth to score against, the predictions under the truth's ids, and the subset's name

    `quiet` is for the file that the predictions were refined from, whose faults they show too.
    """
    ids, spellings = VideoIds(truth), dict[str, str]()
    predictions = named_for(predictions, ids)
    matched, own_ids = {name: ids.find(name) for name in predictions}, VideoIds(predictions)
    for name, match in matched.items():
        # Where 01 and s2/01 are both predicted, the true 01 is only the first.
        is_anothers = match is not None and "/" in name and name not in (own_ids.matches(match) or [name])
        true_name = name if is_anothers else match or name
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
    found_labels, true_labels = ({label for _, label in group_segments(file)} for file in (paired, scored))
    for names, consequence in (
        (known.keys() - scored.keys(), "Not scored, as the truth has no labels for them in this subset"),
        (found.keys() - truth.keys(), "Not in the truth, so their predictions count as wrong"),
        (scored.keys() - found.keys(), "Not in the predictions, so their segments count as missed"),
        (found_labels - true_labels, "Predicted classes that the truth lacks, left out of mAP"),
    ):
        if names:
            log.warning("%s: %s.", consequence, quoted(sorted(names)))
    for kind, how in (("labelled", "with their labels"), ("unlabelled", "as unlabelled videos")):
        if seen := [name for name, video in paired.items() if video.trained_on == kind and name in scored]:
            trained = f"The model trained on {len(seen)} of the {len(scored)} scored videos, {how}"
            log.warning("%s, so the scores may overstate how it does on new ones: %s.", trained, quoted(sorted(seen)))
    return scored, paired, named


def _check_order(role: str, annotations: Annotations) -> None:
    """Empty segments pass: published files hold a few, and the toolkit scores them."""
    for name, video in annotations.items():
        for number, segment in enumerate(video.segments or (), 1):
            if segment.end < segment.start and not is_unrefined(segment):
                with errors_about(f"{role}: video {name!r}: segment {number}"):
                    check_order(segment.start, segment.end)


def users_of(names: Collection[str], table: Path | None, pattern: str | None) -> dict[str, str]:
    """Each recording's user. With neither source, none is grouped."""
    if table and pattern:
        raise InputError("--users and --user-pattern both group the recordings; give one of them")
    found: dict[str, str | None] = {}
    if table:
        with errors_about(table):
            listing = find_table(read_text(table))
            rows = [cells for _, cells in listing.rows(with_header=True) if len(cells) > 1] if listing else []

        def look_up_users(id_column: int) -> dict[str, str | None]:
            ids = VideoIds(listed := {cells[id_column]: cells[1 - id_column] for cells in rows})
            return {name: listed.get(ids.find(name) or "") for name in names}

        found = max(map(look_up_users, (0, 1)), key=lambda users: sum(map(bool, users.values())))
    elif pattern:
        try:
            matches = {name: re.search(pattern, name) for name in names}
        except re.error as error:
            raise InputError(f"--user-pattern is no regular expression ({error}); write one such as user\\d+") from None
        found = {name: match and match[min(match.re.groups, 1)] for name, match in matches.items()}
    if lacking := [name for name, user in found.items() if not user]:
        fix = f"add a line recording,user to {table}" if table else "give a --user-pattern that every id holds"
        raise InputError(f"no user is known for {quoted(lacking)}; {fix}")
    return {name: user for name, user in found.items() if user}


def _figures(counts: Counts) -> dict[str, Any]:
    names = "tp", "fp", "fn", "precision", "recall", "f1", "matched_iou", "split", "merged"
    return {name: getattr(counts, name) for name in names}


def record_report(truth: Annotations, predictions: Annotations, users: dict[str, str]) -> dict[str, Any]:
    """A recording that `users` lacks is a user of its own."""
    scores = score_records(truth, predictions)
    by_user = total_by((users.get(name, name), counts) for name, counts in scores.recordings.items())
    user_f1, total = [counts.f1 for counts in by_user.values()], scores.total
    lengths = [
        next((video.duration for side in (truth, predictions) if (video := side.get(name)) and video.duration), 0)
        for name in truth.keys() | predictions.keys()
    ]
    return _figures(total) | {
        "users": len(by_user),
        "mean_user_f1": fmean(user_f1 or [0]),
        "mean_user_f1_interval": bootstrap_interval(user_f1),
        "false_positives_per_hour": 3600 * total.fp / fsum(lengths) if lengths and min(lengths) > 0 else None,
        "per_class": {label: _figures(counts) for label, counts in scores.classes.items()},
    }


def _refinement_report(comparison: Comparison) -> dict[str, Any]:
    scored = comparison.confidence, comparison.right
    return {
        "segments": len(comparison.truth),
        "unmatched": comparison.unmatched,
        **dict(change_in_tiou(comparison.truth, comparison.before, comparison.after)),
        "calibration_error": calibration_error(*scored) if len(comparison.right) else None,
        "auroc": auroc(*scored),
    }
