import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plr.cli.options import (
    Channels,
    Encoder,
    Features,
    Field,
    FitDuration,
    Fps,
    ModelOut,
    Offset,
    OffsetFrames,
    SampleRate,
    Size,
    SkipMissing,
    Stride,
    Transposed,
    Window,
    parse_changes,
)
from plr.cli.terminal import progress_bar
from plr.core.errors import InputError

log = logging.getLogger(__name__)


def train(
    annotations: Annotated[Path, Argument(help="Labelled segments, in any format that plr convert reads.")],
    features: Features,
    out: ModelOut,
    rate: Annotated[
        float | None, Option(metavar="HZ", help="Feature rows a second. Default: from the videos' durations.")
    ] = None,
    offset: Offset = None,
    stride: Stride = None,
    window: Window = None,
    offset_frames: OffsetFrames = None,
    fps: Fps = None,
    fit_duration: FitDuration = False,
    subset: Annotated[
        str | None, Option(metavar="NAME", help="Default: train, or the whole of a file without subsets.")
    ] = None,
    labelled: Annotated[
        Path | None, Option(metavar="IDS.txt", help="Read only these videos' labels; one id a line.")
    ] = None,
    label_rate: Annotated[
        str | None,
        Option(metavar="SHARE", help="Keep the labels of this share of each class's videos: 0.1 or 10%. Uses --seed."),
    ] = None,
    skip_missing: SkipMissing = False,
    detector: Annotated[str, Option(metavar="actionformer|bmn|windows")] = "actionformer",
    method: Annotated[str, Option(metavar="plr|paper|mean-teacher|supervised")] = "plr",
    preset: Annotated[str, Option(metavar="small|thumos14|activitynet")] = "small",
    seed: Annotated[int, Option(metavar="N")] = 0,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change one option of the preset.")
    ] = None,
    transposed: Transposed = False,
    field: Field = None,
    encoder: Encoder = None,
    size: Size = None,
    sample_rate: SampleRate = None,
    channels: Channels = None,
    runs: Annotated[Path | None, Option(metavar="DIR", help="Where checkpoints go. Default: MODEL/runs.")] = None,
) -> None:
    """Train a model and export it. The same command resumes a run that was stopped."""
    from plr.cli.placing import Placing
    from plr.cli.report import print_report
    from plr.cli.sources import frame_encoder, signal_recipe, video_folder
    from plr.core.files import write_file
    from plr.engine.bundle import check_destination
    from plr.formats.files import read_annotations, read_ids
    from plr.inputs.folder import FeatureFolder
    from plr.inputs.signals.folder import SignalFolder, holds_signals
    from plr.inputs.video.folder import holds_videos
    from plr.runtime import onnxruntime
    from plr.settings import Settings
    from plr_train.data.dataset import load_dataset
    from plr_train.data.folds import segment_count
    from plr_train.data.label_rate import parse_share
    from plr_train.data.selection import Selection
    from plr_train.options import Options

    chosen = {"detector": detector, "method": method, "seed": seed}
    options = Options.preset(preset, **chosen | parse_changes(settings or []))
    if labelled and label_rate is not None:
        raise InputError("--labelled and --label-rate both choose the labelled videos; give one of them")
    share = None if label_rate is None else parse_share(label_rate)
    placing = Placing(rate, offset, stride, window, offset_frames, fps, fit_duration)
    labels = read_annotations(annotations, choices := replace(placing.choices(field), sample_rate=sample_rate))
    timing = placing.timing(choices)
    device = Settings.load().device
    # What the export will need is checked now, not after an hour of training.
    check_destination(out)
    onnxruntime()
    if holds_videos(features):
        folder: FeatureFolder = video_folder(features, None, *frame_encoder(encoder, size, rate))
    elif encoder or size:
        raise InputError(f"--encoder and --size are for videos, and {features} holds features; leave them out")
    elif sample_rate is not None or channels or holds_signals(features):
        recipe = replace(signal_recipe(sample_rate, rate, channels, field), keeps_samples=bool(options.classifiers))
        folder = SignalFolder(features, recipe, transposed=transposed)
    else:
        folder = FeatureFolder(features, transposed=transposed)
    if field and folder.signal_spec and field.casefold() in map(str.casefold, folder.signal_spec.names):
        raise InputError(f"{features} has the labels' column {field!r} as a channel; extract it again with --field")
    selection = Selection(labels, folder, subset)
    if share is None:
        kept = selection.labelled(read_ids(labelled) if labelled else None, skip_missing=skip_missing)
    else:
        kept = selection.drawn(share, options.seed, skip_missing=skip_missing)
    if isinstance(folder, SignalFolder):
        folder.suit(kept)
    others = selection.unlabelled(kept, timing) if options.unlabelled_share else None
    dataset = load_dataset(
        kept,
        folder,
        rate,
        offset,
        timing=timing,
        unlabelled=others.videos if others else None,
        resized=options.resize_rows is not None,
    )

    from plr_train.export import export_run
    from plr_train.stages.loop import train_run

    count = segment_count(dataset.videos)
    log.info("Training on %d labelled videos: %d segments, %d classes.", len(kept), count, len(dataset.classes))
    if others:
        log.info("Also using %s.", others)
    with progress_bar() as report:
        run = train_run(dataset, options, runs or out / "runs", device, report)
    if share is not None:
        write_file(run.folder / "labelled.txt", "".join(f"{name}\n" for name in kept).encode())
        log.info("To repeat this split, give --labelled %s", run.folder / "labelled.txt")
    export_run(run, out)
    print_report(run.result())
