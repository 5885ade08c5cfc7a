"""`plr convert` and `plr evaluate`: files of labels, without a model."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from plr.cli.options import LabelFps
from plr.cli.terminal import print_table, printable
from plr.core.errors import InputError, quoted
from plr.formats.files import label_files, read_annotations
from plr.formats.options import FormatOptions
from plr.formats.output import Output
from plr.metrics.report import build_report
from plr.schemas.inputs import ReportOptions, UploadOptions

log = logging.getLogger(__name__)

_COUNTS, _NO_LABEL = "{tp} / {fp} / {fn}", "(no label)"


def convert(
    source: Annotated[Path, Argument(metavar="IN", help="A file, or a folder of .eaf or .txt files or signals.")],
    out: Annotated[Path, Argument(metavar="OUT", help="A file, or a folder for a format with a file for each video.")],
    from_: Annotated[str | None, Option("--from", metavar="FORMAT", help="Default: what IN looks like.")] = None,
    to: Annotated[str | None, Option("--to", metavar="FORMAT", help="Default: by OUT's ending.")] = None,
    fps: LabelFps = None,
    fps_field: Annotated[
        str | None, Option(metavar="NAME", help="For Label Studio: the data field that a frameRate of $NAME reads.")
    ] = None,
    field: Annotated[str | None, Option(metavar="NAME", help=UploadOptions.model_fields["field"].description)] = None,
    media: Annotated[str, Option(metavar="LINK", help="For Label Studio and ELAN: a link, with {} as the id.")] = "{}",
) -> None:
    """Change an annotation file's format.

    Read and written: activitynet, activitynet-database, csv, tsv, elan, frames, and label-studio, label-studio-audio
    and label-studio-series, each also with -min. Only read: boris, epic-kitchens, label-studio-csv, thumos, via,
    and signal: the labels on the rows of a sensor's table.
    """
    if "{}" not in media:
        raise InputError(f"--media is {media!r}; put {{}} where the id goes, as in /data/local-files/?d=clips/{{}}.mp4")
    options = FormatOptions(fps, field, media, fps_field)
    videos = read_annotations(source, options, format=from_)
    output = Output(out, to, options, source, *label_files(source, from_))
    holds_all = output.format.startswith(("activitynet-database", "label-studio"))
    if not holds_all and (unlabelled := [name for name, video in videos.items() if video.segments is None]):
        log.warning("Left out, as they are unlabelled and this format would call them empty: %s.", quoted(unlabelled))
    if output.format not in ("activitynet-database", "csv", "tsv") and any(video.subset for video in videos.values()):
        log.warning("This format has no subsets; activitynet-database and csv keep them.")
    output.write(videos)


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
    options: ReportOptions,
    tiou: Annotated[str, Option(metavar="FIRST:LAST:STEP", help="Or a list, as 0.5,0.75.")] = "0.3:0.7:0.1",
    also: Annotated[list[Path] | None, Option(metavar="FILE", help="Other records to score and draw too.")] = None,
    fps: LabelFps = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score predictions: mAP, whole records, and what refining changed."""
    report = build_report(truth, [predictions, *(also or ())], parse_thresholds(tiou), FormatOptions(fps), options)
    if as_json:
        print(json.dumps(report, indent=2))
        return
    print(f"{report['videos']} videos" + (f" of subset {printable(report['subset'])}" if report["subset"] else ""))
    if report["map"]:
        print("\nAP in percent")
        lines = [*report["ap_per_class"].items(), ("mAP", report["map"])]
        rows = ([label or _NO_LABEL, *(f"{value:.2f}" for value in (*ap, sum(ap) / len(ap)))] for label, ap in lines)
        print_table(["class", *(f"{threshold:g}" for threshold in report["tiou"]), "mean"], rows)
        print(f"\naverage mAP {report['average_map']:.2f}, micro-F1 {report['micro_f1']:.3f}")
    print("\nRecords, matched one to one at an IoU above 0.5")
    print_classes(report["records"])
    print()
    print_variants({str(predictions): report["records"], **report.get("also", {})})
    if options.before:
        print("\nrefinement")
        for name, value in report["refinement"].items():
            if value is not None:
                print(f"  {name:<18}{round(value, 3)}")


def print_classes(report: dict[str, Any]) -> None:
    shares = "precision", "recall", "f1", "matched_iou"
    rows = (
        [label or _NO_LABEL, own["tp"] + own["fn"], _COUNTS.format(**own), *(f"{own[name]:.3f}" for name in shares)]
        for label, own in report["per_class"].items()
    )
    print_table(["class", "true", "TP / FP / FN", "precision", "recall", "F1", "matched IoU"], rows)


def print_variants(reports: dict[str, dict[str, Any]]) -> None:
    rows = []
    for name, report in reports.items():
        by_user = f"{report['mean_user_f1']:.3f}", "{:.3f}-{:.3f}".format(*report["mean_user_f1_interval"])
        overall = f"{report['f1']:.3f}", _COUNTS.format(**report), f"{report['matched_iou']:.3f}"
        hourly = "?" if report["false_positives_per_hour"] is None else f"{report['false_positives_per_hour']:.1f}"
        rows.append([name, *by_user, *overall, hourly, report["split"], report["merged"]])
    header = "", "mean-user F1", "95% interval", "micro-F1", "TP / FP / FN", "matched IoU", "FP/h", "split", "merged"
    print_table(header, rows)
