"""From labels and recordings to a model bundle. `plr train` and Python callers both start here."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from plr.core.annotations import Annotations, spans_of
from plr.core.errors import InputError, SetupError, missing_extra
from plr.core.files import write_file
from plr.core.progress import show_progress
from plr.engine.bundle import check_destination
from plr.engine.manifest import ModelSpec
from plr.formats.files import read_annotations, read_ids
from plr.formats.options import FormatOptions
from plr.inputs.folder import RecordingFolder
from plr.inputs.recording import NewModel
from plr.runtime import onnxruntime
from plr.schemas.base import parse
from plr.schemas.inputs import FeatureOptions, InputOptions, TrainingSelection
from plr.schemas.models import SignalFeatureSpec
from plr.settings import Settings
from plr_train.data.dataset import load_dataset
from plr_train.data.selection import TrainingVideos, parse_share
from plr_train.data.videos import segment_count
from plr_train.options import Options

log = logging.getLogger(__name__)

_Path = str | os.PathLike[str]


def train(
    labels: _Path, features: _Path, out: _Path, *, preset: str = "small", runs: _Path | None = None, **options: Any
) -> ModelSpec:
    """Train a model and write its bundle to `out` -> its description, with the `report` on held-out videos

    The keywords are the options of `plr train`, and the names that its --set takes. The same call resumes a run.
    """

    def own(schema: Any) -> Any:
        return parse(schema, {name: options.pop(name) for name in schema.model_fields if name in options})

    inputs, making, selection = map(own, (InputOptions, FeatureOptions, TrainingSelection))
    training, device = Options.preset(preset, **options), Settings.load().device
    # What the export will need is checked now, not after an hour of training.
    check_destination(Path(out))
    onnxruntime()

    share = None if selection.label_rate is None else parse_share(selection.label_rate)
    folder = RecordingFolder(Path(features), inputs)
    videos = TrainingVideos(_read_labels(Path(labels), inputs, folder), folder, selection.subset)
    ids, skip = read_ids(selection.labelled) if selection.labelled else None, selection.skip_missing
    kept = videos.drawn(share, training.seed, skip_missing=skip) if share else videos.labelled(ids, skip_missing=skip)
    spans = spans_of([segment for video in kept.values() for segment in video.segments or ()])
    if not len(spans):
        raise InputError("there are no labelled segments to learn from; check --subset and --labelled")

    new = NewModel(making, export_frame_encoder, np.diff(spans)[:, 0], training.detector == "windows")
    others = videos.unlabelled(kept) if training.unlabelled_share else None
    wanted = folder.model_input(sorted(kept), new)
    dataset = load_dataset(kept, folder, wanted, unlabelled=others, resized=training.resize_rows is not None)
    count = segment_count(dataset.videos)
    log.info("Training on %d labelled videos: %d segments, %d classes.", len(kept), count, len(dataset.classes))

    from plr_train.export.bundle import export_run
    from plr_train.stages.loop import train_run

    run = train_run(dataset, training, Path(runs or Path(out, "runs")), device, show_progress)
    if share:
        write_file(run.folder / "labelled.txt", "".join(f"{video.name}\n" for video in dataset.videos).encode())
        log.info("To repeat this split, give --labelled %s", run.folder / "labelled.txt")
    export_run(run, Path(out))
    return run.result()


def export_frame_encoder(name: str, size: int) -> bytes:
    """Imports torch only if an encoder has to be made."""
    if not (find_spec("torch") and find_spec("transformers")):
        missing = missing_extra("what makes an encoder", "video")
        raise SetupError(f"--see motion would need no encoder. Otherwise, {missing}")
    from plr_train.export import frame_encoder

    return frame_encoder.export_frame_encoder(name, size)


def _read_labels(path: Path, inputs: InputOptions, folder: RecordingFolder) -> Annotations:
    formats = FormatOptions.of(inputs, folder.kind)
    annotations = folder.named(read_annotations(path, formats))
    formats.refuse_unused()
    channels, field = folder.made_by.names if isinstance(folder.made_by, SignalFeatureSpec) else (), formats.field
    if (field or "").casefold() in map(str.casefold, channels):
        raise InputError(f"{folder} has the labels' column {field!r} as a channel; extract it again with --field")
    return annotations
