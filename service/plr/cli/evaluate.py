import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from plr.cli.options import LabelFps
from plr.cli.terminal import print_table, printable
from plr.core.errors import InputError

if TYPE_CHECKING:
    from plr.core.annotations import Annotations
    from plr.metrics.comparison import Comparison

_PICTURES = (".png", ".svg", ".pdf")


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


def _refinement(comparison: "Comparison", plot: Path | None) -> dict[str, Any]:
    from plr.metrics.refinement import auroc, calibration_error, change_in_tiou

    if plot:
        from plr.metrics.plots import save_comparison

        save_comparison(plot, comparison)
    scored = comparison.confidence, comparison.right
    return {
        "segments": len(comparison.truth),
        "unmatched": comparison.unmatched,
        **dict(change_in_tiou(comparison.truth, comparison.before, comparison.after)),
        "calibration_error": calibration_error(*scored) if len(comparison.right) else None,
        "auroc": auroc(*scored),
    }


def _draw(path: Path, video: str | None, truth: "Annotations", variants: dict[str, "Annotations"]) -> None:
    from plr.core.names import VideoIds
    from plr.metrics.plots import save_timeline
    from plr.metrics.records import score_records

    if video is None:
        counts = score_records(truth, next(iter(variants.values()))).recordings
        video = max(truth, key=lambda name: counts[name].fp + counts[name].fn if name in counts else 0)
    (name,) = VideoIds(truth).resolve([video], "--video", "the scored truth")
    lanes = {title: found[name].segments or () if name in found else () for title, found in variants.items()}
    save_timeline(path, name, {"truth": truth[name].segments or (), **lanes})


def evaluate(
    truth: Annotated[Path, Argument(help="The true segments, in any format that plr convert reads.")],
    predictions: Annotated[Path, Argument(help="The segments to score. One without a score counts as 1.")],
    subset: Annotated[
        str | None, Option(metavar="NAME", help="Default: the one that the predictions belong to.")
    ] = None,
    tiou: Annotated[str, Option(metavar="FIRST:LAST:STEP", help="Or a list, as 0.5,0.75.")] = "0.3:0.7:0.1",
    before: Annotated[
        Path | None, Option(metavar="FILE", help="The file that PREDICTIONS was refined from, to compare with.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="With --before: a .png, .svg or .pdf to draw.")] = None,
    also: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Another set of records, to score and draw beside the first.")
    ] = None,
    users: Annotated[Path | None, Option(metavar="FILE", help="Lines of recording,user.")] = None,
    user_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="Finds the user in each id. Default: a user for each recording.")
    ] = None,
    timeline: Annotated[Path | None, Option(metavar="FILE", help="Draw one recording's truth and records.")] = None,
    video: Annotated[
        str | None, Option(metavar="ID", help="For --timeline. Default: the one with most errors.")
    ] = None,
    fps: LabelFps = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score predictions: mAP, whole records, and what refining changed."""
    from plr.cli.scores import print_classes, print_variants, record_report, users_of
    from plr.formats.files import read_annotations
    from plr.formats.options import FormatOptions
    from plr.metrics.comparison import compare
    from plr.metrics.detection import score_detections
    from plr.metrics.pairing import pair

    thresholds = parse_thresholds(tiou)
    if plot and not (before and plot.suffix.lower() in _PICTURES):
        raise InputError("--plot takes a .png, .svg or .pdf file, and needs --before")
    if timeline and timeline.suffix.lower() not in _PICTURES:
        raise InputError("--timeline takes a .png, .svg or .pdf file")
    everything = read_annotations(truth, choices := FormatOptions(fps))
    true, predicted, subset = pair(everything, read_annotations(predictions, choices), subset)
    variants = {str(predictions): predicted}
    variants |= {str(path): pair(everything, read_annotations(path, choices), subset)[1] for path in also or ()}
    groups = users_of(sorted(set(true).union(*variants.values())), users, user_pattern)
    records = {name: record_report(true, found, groups) for name, found in variants.items()}
    # Where nothing happens there is no mAP, and false records still count.
    nothing_happens = bool(true) and not any(each.segments for each in true.values())
    scores = None if nothing_happens else score_detections(true, predicted, thresholds)
    refinement = None
    if before:
        original = pair(everything, read_annotations(before, choices), subset, quiet=True)[1]
        refinement = _refinement(compare(true, original, predicted), plot)
    if timeline:
        _draw(timeline, video, true, variants)
    first, *others = records
    if as_json:
        report = {
            "subset": subset,
            "videos": len(true),
            "tiou": thresholds,
            "average_map": scores and 100 * scores.average_map,
            "map": scores and (100 * scores.map).tolist(),
            "ap_per_class": scores and {label: (100 * ap).tolist() for label, ap in scores.ap.items()},
            "micro_f1": records[first]["f1"],
            "records": records[first],
        }
        extras = {"also": {name: records[name] for name in others}, "refinement": refinement}
        print(json.dumps(report | {name: part for name, part in extras.items() if part}, indent=2))
        return
    print(f"{len(true)} videos" + (f" of subset {printable(subset)}" if subset else ""))
    if scores:
        print("\nAP in percent")
        print_table(
            ["class", *(f"{threshold:g}" for threshold in thresholds), "mean"],
            [
                [label or "(no label)", *(f"{100 * value:.2f}" for value in (*ap, ap.mean()))]
                for label, ap in (*scores.ap.items(), ("mAP", scores.map))
            ],
        )
        print(f"\naverage mAP {100 * scores.average_map:.2f}, micro-F1 {records[first]['f1']:.3f}")
    print("\nRecords, matched one to one at an IoU above 0.5")
    print_classes(records[first])
    print()
    print_variants(records)
    if refinement:
        print("\nrefinement")
        for name, value in refinement.items():
            if value is not None:
                print(f"  {name:<18}{round(value, 3)}")
