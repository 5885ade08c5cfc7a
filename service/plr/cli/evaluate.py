import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plr.cli.terminal import print_table, printable
from plr.core.errors import InputError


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
    truth: Annotated[Path, Argument(help="The true segments: ActivityNet JSON, CSV or TSV.")],
    predictions: Annotated[Path, Argument(help="The segments to score. One without a score counts as 1.")],
    subset: Annotated[
        str | None, Option(metavar="NAME", help="Default: the one that the predictions belong to.")
    ] = None,
    tiou: Annotated[str, Option(metavar="FIRST:LAST:STEP", help="Or a list, as 0.5,0.75.")] = "0.3:0.7:0.1",
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score predictions: mAP at each tIoU and for each class."""
    from plr.formats.files import read_annotations
    from plr.metrics.detection import score_detections
    from plr.metrics.pairing import pair

    thresholds = parse_thresholds(tiou)
    true, predicted, subset = pair(read_annotations(truth), read_annotations(predictions), subset)
    scores = score_detections(true, predicted, thresholds)
    if as_json:
        report = {
            "subset": subset,
            "videos": len(true),
            "tiou": thresholds,
            "average_map": 100 * scores.average_map,
            "map": (100 * scores.map).tolist(),
            "ap_per_class": {label: (100 * ap).tolist() for label, ap in scores.ap.items()},
            "micro_f1": scores.micro_f1,
        }
        print(json.dumps(report, indent=2))
        return
    print(f"{len(true)} videos" + (f" of subset {printable(subset)}" if subset else "") + "; AP in percent\n")
    print_table(
        ["class", *(f"{threshold:g}" for threshold in thresholds), "mean"],
        [
            [label or "(no label)", *(f"{100 * value:.2f}" for value in (*ap, ap.mean()))]
            for label, ap in (*scores.ap.items(), ("mAP", scores.map))
        ],
    )
    print(f"\naverage mAP {100 * scores.average_map:.2f}, micro-F1 {scores.micro_f1:.3f}")
