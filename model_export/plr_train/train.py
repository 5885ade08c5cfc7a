"""From labels and recordings to a model bundle. `plr train` and Python callers both start here."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plr.consensus.merge import Consensus, merge
from plr.core.annotations import Annotations, People, without_ambiguous
from plr.core.errors import InputError
from plr.core.files import write_file
from plr.core.progress import show_progress
from plr.engine.bundle import check_destination
from plr.engine.manifest import ModelSpec
from plr.formats.files import read_ids
from plr.inputs.folder import RecordingFolder
from plr.runtime import onnxruntime
from plr.schemas.inputs import FeatureOptions, InputOptions, TrainingSelection
from plr.schemas.tasks import Roughness
from plr.schemas.tolerance import Told
from plr.settings import Settings
from plr_train.cleaning.timelines import Sources, refine_untrained
from plr_train.data.dataset import Dataset
from plr_train.data.loading import AnyPath, as_paths, load_labelled, read_labels, take_options
from plr_train.data.selection import TrainingVideos, parse_share
from plr_train.data.videos import segment_count
from plr_train.options import Options

log = logging.getLogger(__name__)


def train(
    labels: AnyPath | Sequence[AnyPath],
    features: AnyPath,
    out: AnyPath,
    *,
    preset: str = "small",
    runs: AnyPath | None = None,
    **options: Any,
) -> ModelSpec:
    """Train a model and write its bundle to `out` -> its description, with the `report` on held-out videos

    The keywords are the options of `plr train`, and the names that its --set takes. The same call resumes a run.
    """
    inputs, making = take_options(options, InputOptions), take_options(options, FeatureOptions)
    selection = take_options(options, TrainingSelection)
    told = take_options(options, Roughness).tolerance
    training, device = Options.preset(preset, **options), Settings.load().device
    # What the export will need is checked now, not after an hour of training.
    check_destination(Path(out))
    onnxruntime()

    share = None if selection.label_rate is None else parse_share(selection.label_rate)
    folder = RecordingFolder(Path(features), inputs)
    people, formats = read_labels(as_paths(labels), inputs, folder)
    formats.refuse_unused()
    videos = TrainingVideos(merge(people).videos, folder, selection.subset)
    ids, skip = read_ids(selection.labelled) if selection.labelled else None, selection.skip_missing
    kept = videos.drawn(share, training.seed, skip_missing=skip) if share else videos.labelled(ids, skip_missing=skip)
    if not any(video.segments for video in kept.values()):
        raise InputError("there are no labelled segments to learn from; check --subset and --labelled")

    others, consensus = videos.unlabelled(kept) if training.unlabelled_share else None, _agreed(people, kept)
    kept = {name: replace(video, segments=consensus.videos[name].segments) for name, video in kept.items()}
    dataset = _tightened(load_labelled(kept, folder, making, selection, training, others), consensus, told)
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


def _agreed(people: People, chosen: Annotations) -> Consensus:
    """Of the chosen videos alone, so that no other label has a say in anybody's habit."""
    own = {person: {name: videos[name] for name in chosen if name in videos} for person, videos in people.items()}
    consensus = merge({person: without_ambiguous(videos, quiet=True) for person, videos in own.items() if videos})
    if shared := sum(len(who) > 1 for who in consensus.labellers.values()):
        log.info("Several people labelled %d of the videos, so training takes their consensus.", shared)
    return consensus


def _tightened(dataset: Dataset, consensus: Consensus, told: Told) -> Dataset:
    """Rough labels are refined before they are learnt. Unless the caller says so, only overlaps show that they are."""
    spans = (video.spans[np.argsort(video.spans[:, 0])] for video in dataset.videos)
    if told == 0 or (told == "auto" and not any((own[1:, 0] < own[:-1, 1] - 1e-3).any() for own in spans)):
        return dataset
    dataset, findings = refine_untrained(dataset, Sources.of(consensus, told))
    for tolerance in (tolerance for tolerance in findings.tolerances.values() if tolerance.moves):
        log.info("%s They are refined before training; --tolerance 0 takes them as they are.", tolerance.summary)
    return dataset
