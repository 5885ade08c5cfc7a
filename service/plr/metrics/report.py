"""All that `plr evaluate` reports, from the files that it is given."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from plr.core.annotations import Annotations, Video
from plr.core.errors import InputError, errors_about, quoted
from plr.core.files import refuse_overwriting
from plr.core.names import VideoIds
from plr.core.tables import find_table, read_text
from plr.formats.files import read_annotations
from plr.formats.options import FormatOptions
from plr.metrics.detection import score_detections
from plr.metrics.pairing import pair
from plr.metrics.records import Counts, RecordScores, bootstrap_interval, score_records
from plr.metrics.refinement import Comparison, auroc, calibration_error, change_in_tiou, compare
from plr.schemas.inputs import ReportOptions


def build_report(
    truth: Path, files: Sequence[Path], thresholds: Sequence[float], formats: FormatOptions, options: ReportOptions
) -> dict[str, Any]:
    """What `--json` prints. `files` are the predictions, and any other records to score beside them."""
    predictions, *also = files
    before, plot, timeline, video = options.before, options.plot, options.timeline, options.video
    _check_pictures(plot, before, timeline, video)
    refuse_overwriting([plot, timeline], [truth, *files, before, options.users])
    all_truth = read_annotations(truth, formats)
    true, predicted, subset = pair(all_truth, read_annotations(predictions, formats), options.subset)
    variants = {str(predictions): predicted}
    variants |= {str(path): pair(all_truth, read_annotations(path, formats), subset)[1] for path in also}
    given = pair(all_truth, read_annotations(before, formats), subset, quiet=True)[1] if before else None
    formats.refuse_unused()
    if video is not None:
        (video,) = VideoIds(true).resolve([video], "--video", "the scored truth")
    user_of = users_of(sorted(set(true).union(*variants.values())), options.users, options.user_pattern)

    scores = {name: score_records(true, found) for name, found in variants.items()}
    others = {name: record_report(true, found, user_of, scores[name]) for name, found in variants.items()}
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

        errors = {name: counts.fp + counts.fn for name, counts in scores[str(predictions)].recordings.items()}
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


def record_report(
    truth: Annotations, predictions: Annotations, users: dict[str, str], scores: RecordScores | None = None
) -> dict[str, Any]:
    scores = scores or score_records(truth, predictions)
    by_user, total = scores.user_f1(users), scores.total
    lengths = [
        next((video.duration for side in (truth, predictions) if (video := side.get(name)) and video.duration), 0)
        for name in truth.keys() | predictions.keys()
    ]
    return _figures(total) | {
        "users": len(by_user),
        "mean_user_f1": fmean(by_user.values() or [0]),
        "mean_user_f1_interval": bootstrap_interval(by_user.values()),
        "false_positives_per_hour": 3600 * total.fp / sum(lengths) if lengths and min(lengths) > 0 else None,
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
