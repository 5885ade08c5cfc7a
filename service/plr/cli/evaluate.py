import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from plr.cli.options import LabelFps
from plr.cli.terminal import print_table, printable
from plr.core.errors import InputError
from plr.formats.options import FormatOptions
from plr.metrics.report import build_report


def parse_thresholds(text: str) -> list[float]:
    """first:last:step, or values with commas between them."""
    try:
        if ":" in text:
            first, last, step = map(float, text.split(":"))
            count = int((last - first) / step + 1e-9) + 1 if step >= 1e-3 and 0 < first <= last <= 1 else 0
            values = [round(first + index * step, 10) for index in range(count)]
        else:
            values = [float(value) for value in text.split(",")]
    except ValueError:
        values = []
    if not values or not all(0 < value <= 1 for value in values):
        raise InputError(f"--tiou is {text!r}; give values above 0 and up to 1, as 0.3:0.7:0.1 or 0.5,0.75")
    return values


def evaluate(
    truth: Annotated[Path, Argument(help="The true segments, in any format that plr convert reads.")],
    predictions: Annotated[Path, Argument(help="The segments to score. One without a score counts as 1.")],
    subset: Annotated[str | None, Option(metavar="NAME", help="Default: that of the predictions.")] = None,
    tiou: Annotated[str, Option(metavar="FIRST:LAST:STEP", help="Or a list, as 0.5,0.75.")] = "0.3:0.7:0.1",
    before: Annotated[Path | None, Option(metavar="FILE", help="What PREDICTIONS was refined from.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="With --before: a .png, .svg or .pdf to draw.")] = None,
    also: Annotated[list[Path] | None, Option(metavar="FILE", help="More records to score and draw beside.")] = None,
    users: Annotated[Path | None, Option(metavar="FILE", help="Lines of recording,user.")] = None,
    user_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Finds the user in each id. Default: a user for each recording.")
    ] = None,
    timeline: Annotated[Path | None, Option(metavar="FILE", help="Draw one recording's truth and records.")] = None,
    video: Annotated[str | None, Option(metavar="ID", help="For --timeline. Default: that with most errors.")] = None,
    fps: LabelFps = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score predictions: mAP, whole records, and what refining changed."""
    report = build_report(
        truth,
        predictions,
        parse_thresholds(tiou),
        FormatOptions(fps),
        subset=subset,
        before=before,
        also=also or (),
        users=users,
        user_pattern=user_pattern,
        plot=plot,
        timeline=timeline,
        video=video,
    )
    if as_json:
        print(json.dumps(report, indent=2))
        return
    print(f"{report['videos']} videos" + (f" of subset {printable(report['subset'])}" if report["subset"] else ""))
    if report["map"]:
        print("\nAP in percent")
        lines = [*report["ap_per_class"].items(), ("mAP", report["map"])]
        rows = ([label or "(no label)", *(f"{value:.2f}" for value in (*ap, sum(ap) / len(ap)))] for label, ap in lines)
        print_table(["class", *(f"{threshold:g}" for threshold in report["tiou"]), "mean"], rows)
        print(f"\naverage mAP {report['average_map']:.2f}, micro-F1 {report['micro_f1']:.3f}")
    print("\nRecords, matched one to one at an IoU above 0.5")
    print_classes(report["records"])
    print()
    print_variants({str(predictions): report["records"], **report.get("also", {})})
    if before:
        print("\nrefinement")
        for name, value in report["refinement"].items():
            if value is not None:
                print(f"  {name:<18}{round(value, 3)}")


def _counts(figures: dict[str, Any]) -> str:
    return "{tp} / {fp} / {fn}".format(**figures)


def print_classes(report: dict[str, Any]) -> None:
    shares = "precision", "recall", "f1", "matched_iou"
    rows = (
        [label or "(no label)", own["tp"] + own["fn"], _counts(own), *(f"{own[name]:.3f}" for name in shares)]
        for label, own in report["per_class"].items()
    )
    print_table(["class", "true", "TP / FP / FN", "precision", "recall", "F1", "matched IoU"], rows)


def print_variants(reports: dict[str, dict[str, Any]]) -> None:
    rows = []
    for name, report in reports.items():
        by_user = f"{report['mean_user_f1']:.3f}", "{:.3f}-{:.3f}".format(*report["mean_user_f1_interval"])
        overall = f"{report['f1']:.3f}", _counts(report), f"{report['matched_iou']:.3f}"
        hourly = "?" if report["false_positives_per_hour"] is None else f"{report['false_positives_per_hour']:.1f}"
        rows.append([name, *by_user, *overall, hourly, report["split"], report["merged"]])
    header = "", "mean-user F1", "95% interval", "micro-F1", "TP / FP / FN", "matched IoU", "FP/h", "split", "merged"
    print_table(header, rows)
