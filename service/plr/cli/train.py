import json
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from plr.cli.options import Features, ModelOut, Offset
from plr.cli.terminal import progress_bar
from plr.core.errors import InputError

log = logging.getLogger(__name__)


def _changes(settings: list[str]) -> dict[str, Any]:
    changes = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set is {setting!r}; write it as NAME=VALUE, such as steps=2000")
        try:
            changes[name] = json.loads(value)
        except ValueError:
            changes[name] = value
    return changes


def train(
    annotations: Annotated[Path, Argument(help="Labelled segments: ActivityNet JSON, CSV or TSV.")],
    features: Features,
    out: ModelOut,
    rate: Annotated[
        float | None, Option(metavar="HZ", help="Feature rows a second. Default: from the videos' durations.")
    ] = None,
    offset: Offset = None,
    subset: Annotated[
        str | None, Option(metavar="NAME", help="Default: train, or the whole of a file without subsets.")
    ] = None,
    labelled: Annotated[
        Path | None, Option(metavar="IDS.txt", help="Read only these videos' labels; one id a line.")
    ] = None,
    detector: Annotated[str, Option(metavar="actionformer")] = "actionformer",
    method: Annotated[str, Option(metavar="supervised|paper")] = "supervised",
    preset: Annotated[str, Option(metavar="small|thumos14|activitynet")] = "small",
    seed: Annotated[int, Option(metavar="N")] = 0,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one option of the preset.")
    ] = None,
    runs: Annotated[Path | None, Option(metavar="DIR", help="Where checkpoints go. Default: MODEL/runs.")] = None,
) -> None:
    """Train a model and export it. The same command resumes a run that was stopped."""
    from plr.cli.report import print_report
    from plr.engine.bundle import check_destination
    from plr.engine.runtime import onnxruntime
    from plr.formats.features import FeatureFolder
    from plr.formats.files import read_annotations, read_ids
    from plr.settings import Settings
    from plr_train.data.dataset import keep_labelled, load_dataset, training_subset
    from plr_train.data.folds import segment_count
    from plr_train.options import Options

    chosen = {"detector": detector, "method": method, "seed": seed}
    options = Options.preset(preset, **chosen | _changes(settings or []))
    device = Settings.load().device
    # What the export will need is checked now, not after an hour of training.
    check_destination(out)
    onnxruntime()
    videos = training_subset(read_annotations(annotations), subset)
    kept = keep_labelled(videos, read_ids(labelled) if labelled else None)
    dataset = load_dataset(kept, FeatureFolder(features), rate, offset)

    from plr_train.export import export_run
    from plr_train.training.loop import train_run

    count = segment_count(dataset.videos)
    log.info("Training on %d labelled videos: %d segments, %d classes.", len(kept), count, len(dataset.classes))
    with progress_bar() as report:
        run = train_run(dataset, options, runs or out / "runs", device, report)
    export_run(run, out)
    print_report(run.result())
