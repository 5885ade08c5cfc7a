"""What `plr evaluate` says of whole records."""

import re
from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Any

from plr.cli.terminal import print_table
from plr.core.annotations import Annotations
from plr.core.errors import InputError, errors_about, quoted
from plr.core.names import VideoIds
from plr.core.tables import find_table, read_text
from plr.metrics.records import Counts, bootstrap_interval, score_records


def users_of(names: Collection[str], table: Path | None, pattern: str | None) -> dict[str, str]:
    """Each recording's user. With neither source, none is grouped."""
    if table and pattern:
        raise InputError("--users and --user-pattern both group the recordings; give one of them")
    found: dict[str, str | None] = {}
    if table:
        with errors_about(table):
            listing = find_table(read_text(table))
            rows = [cells for _, cells in listing.rows(with_header=True) if len(cells) > 1] if listing else []

        def looked_up(recording: int) -> dict[str, str | None]:
            ids = VideoIds(listed := {cells[recording]: cells[1 - recording] for cells in rows})
            return {name: listed.get(ids.find(name) or "") for name in names}

        found = max(map(looked_up, (0, 1)), key=lambda users: sum(map(bool, users.values())))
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
    scores = score_records(truth, predictions)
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


def _counts(figures: dict[str, Any]) -> str:
    return "{tp} / {fp} / {fn}".format(**figures)


def print_classes(report: dict[str, Any]) -> None:
    shares = "precision", "recall", "f1", "matched_iou"
    print_table(
        ["class", "true", "TP / FP / FN", "precision", "recall", "F1", "matched IoU"],
        [
            [label or "(no label)", str(own["tp"] + own["fn"]), _counts(own), *(f"{own[n]:.3f}" for n in shares)]
            for label, own in report["per_class"].items()
        ],
    )


def print_variants(reports: dict[str, dict[str, Any]]) -> None:
    print_table(
        ["", "mean-user F1", "95% interval", "micro-F1", "TP / FP / FN", "matched IoU", "FP/h", "split", "merged"],
        [
            [
                name,
                f"{report['mean_user_f1']:.3f}",
                "{:.3f}-{:.3f}".format(*report["mean_user_f1_interval"]),
                f"{report['f1']:.3f}",
                _counts(report),
                f"{report['matched_iou']:.3f}",
                "?" if (hourly := report["false_positives_per_hour"]) is None else f"{hourly:.1f}",
                str(report["split"]),
                str(report["merged"]),
            ]
            for name, report in reports.items()
        ],
    )
