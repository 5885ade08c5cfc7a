"""`plr extract`, `plr train` and `plr export`: from recordings to a model."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import plr_train
from plr.cli.options import Changes, Features, ModelOut, parse_changes
from plr.cli.terminal import print_table, printable, progress_bar
from plr.core.annotations import Video
from plr.core.errors import InputError, PlrError, quoted
from plr.engine.manifest import ModelSpec
from plr.inputs.folder import RecordingFolder
from plr.inputs.kinds import PoseRecording
from plr.inputs.recording import NewModel
from plr.refiner import Refiner
from plr.schemas.inputs import ExtractOptions, FeatureOptions, InputOptions, TrainingSelection
from plr.schemas.tasks import Roughness
from plr_train.advice import what_to_try
from plr_train.data.loading import export_frame_encoder

log = logging.getLogger(__name__)


def extract(
    source: Annotated[Path, Argument(metavar="DIR", help="Folder of videos, signals or poses, with its subfolders.")],
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the features.")],
    making: FeatureOptions,
    inputs: ExtractOptions,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="Extract as this model does.")] = None,
) -> None:
    """Turn videos, sensor signals or poses into features. Videos that are done already are not done again."""
    folder, faults = RecordingFolder(source, InputOptions.of(inputs), out), dict[str, str]()
    # The rate of poses is that of their files, which need not be the model's.
    sets_rate = inputs.rate and folder.kind is not PoseRecording
    if model and (making.model_fields_set or sets_rate or inputs.offset is not None):
        raise InputError("--model has its own features, channels, rate and offset; give it alone")
    if inputs.field and "field" not in folder.kind.takes:
        raise InputError("--field names a column of signals' tables; leave it out")
    if folder.made_by:
        raise InputError(f"{source} holds features already; give the videos, signals or poses")
    new = NewModel(making, export_frame_encoder)
    wanted = Refiner.load(model).input if model else folder.model_input(folder.names, new)
    with progress_bar():
        done = len(folder.arrays(dict.fromkeys(folder.names, Video(None)), wanted, faults)[0])
    if done:
        new_ones, made_by = folder.extracted.new, wanted.made_by
        log.info("%s has the features of %d recordings, %d of them new, from %s.", out, done, new_ones, made_by)
    for cause in faults.values():
        log.warning("%s", cause)
    if faults:
        raise PlrError(f"{len(faults)} of {len(folder.names)} recordings could not be read; see the warnings")


def train(
    labels: Annotated[list[Path], Argument(help="In any format that plr convert reads. Each is one person's work.")],
    features: Features,
    out: ModelOut,
    selection: TrainingSelection,
    roughness: Roughness,
    inputs: InputOptions,
    making: FeatureOptions,
    detector: Annotated[str, Option(metavar="actionformer|bmn|windows")] = "actionformer",
    method: Annotated[str, Option(metavar="plr|paper|mean-teacher|supervised")] = "plr",
    preset: Annotated[str, Option(metavar="small|thumos14|activitynet")] = "small",
    seed: Annotated[int, Option(metavar="N")] = 0,
    changes: Changes = None,
    runs: Annotated[Path | None, Option(metavar="DIR", help="Where checkpoints go. Default: MODEL/runs.")] = None,
) -> None:
    """Train a model and export it. The same command resumes a run that was stopped."""
    chosen = {"detector": detector, "method": method, "seed": seed, "preset": preset, "runs": runs}
    options: dict[str, Any] = dict(selection) | dict(roughness) | dict(inputs) | dict(making) | chosen
    changed = parse_changes(changes)
    if own := changed.keys() & {*options, "labels", "features", "out"} - {"detector", "method", "seed"}:
        raise InputError(f"--set is for the options of a preset, and {quoted(own)} is none; see plr train --help")
    with progress_bar():
        trained = plr_train.train(labels, features, out, **options | changed)
    print_report(trained)


def export(
    run: Annotated[Path, Argument(help="A run folder that plr train named, or a folder that holds just one.")],
    out: ModelOut,
) -> None:
    """Turn a training run into an ONNX bundle, checked against torch."""
    from plr_train.export.bundle import export_run
    from plr_train.stages.run import Run

    export_run(Run.find(run), out)


def print_report(spec: ModelSpec) -> None:
    """What training measured, and what follows from it."""
    if (report := spec.report) is None:
        return
    if report.edges:
        print(f"\nRefining {report.segments} held-out segments:")
        rows = []
        for edges in report.edges:
            name = f"{edges.error:.0%} error" if edges.error else "as labelled"
            tious = f"{edges.tiou_before:.3f}", f"{edges.tiou_after:.3f}"
            rows.append([name, *tious, f"{edges.better:.0%}", f"{edges.worse:.0%}"])
        print_table(["", "tIoU before", "after", "better", "worse"], rows)
    if report.label_error:
        print(f"These figures are against refined rough labels, whose edges are still off by {report.label_error:.0%}.")
    if confidence := report.confidence:
        figures = {
            "calibration error": confidence.calibration_error,
            "on kept detections": confidence.calibration_error_kept,
            "AUROC": confidence.auroc,
        }
        print("Confidence:", ", ".join(f"{name} {value:.3f}" for name, value in figures.items() if value is not None))
        print(f"Detection: F1 {confidence.detection_f1:.2f}; default threshold {spec.calibration.min_confidence}.")
    else:
        log.warning("Confidence is not calibrated: that takes held-out videos whose classes other videos also show.")
    if records := report.records:
        print(f"Records: F1 {records.micro_f1:.2f}, matched IoU {records.matched_iou:.2f}.")
    if report.families:
        weights = ", ".join(f"{name} {weight:g}" for name, weight in report.families.items())
        print(f"Weights of the features: {weights}. Mirror images were {'used' if report.mirrors else 'not used'}.")
    if not report.moves_edges:
        log.warning(
            "On held-out videos the features gave no reliable evidence on edges, so this model refines as plr does "
            "with no model."
        )
    if tips := what_to_try(spec):
        print("\nTo do better:", *(f"- {printable(tip)}" for tip in tips), sep="\n")
