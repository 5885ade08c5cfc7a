"""What training and cleaning both begin with: a caller's options, labels and recordings."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from plr.core.annotations import Annotations, People, spans_of
from plr.core.errors import InputError, SetupError, missing_extra
from plr.formats.options import FormatOptions
from plr.formats.people import read_people
from plr.inputs.folder import RecordingFolder
from plr.inputs.recording import NewModel
from plr.metrics.report import users_of
from plr.schemas.base import parse
from plr.schemas.inputs import FeatureOptions, InputOptions, Users
from plr.schemas.models import SignalFeatureSpec
from plr_train.data.dataset import Dataset, load_dataset
from plr_train.options import Options

AnyPath = str | os.PathLike[str]


def as_paths(given: AnyPath | Sequence[AnyPath]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def take_options[Schema: BaseModel](options: dict[str, Any], schema: type[Schema]) -> Schema:
    """Takes that schema's fields out of `options`."""
    return parse(schema, {name: options.pop(name) for name in schema.model_fields if name in options})


def read_labels(paths: Sequence[Path], inputs: InputOptions, folder: RecordingFolder) -> tuple[People, FormatOptions]:
    formats = FormatOptions.of(inputs, folder.kind)
    people = read_people(paths, formats, folder.named)
    channels, field = folder.made_by.names if isinstance(folder.made_by, SignalFeatureSpec) else (), formats.field
    if (field or "").casefold() in map(str.casefold, channels):
        raise InputError(f"{folder} has the labels' column {field!r} as a channel; extract it again with --field")
    return people, formats


def load_labelled(
    labelled: Annotations,
    folder: RecordingFolder,
    making: FeatureOptions,
    users: Users,
    training: Options | None = None,
    unlabelled: Annotations | None = None,
) -> Dataset:
    """With features that suit these labels. Only `training` a model needs every segment to have a class."""
    user_of = users_of(list(labelled), users.users, users.user_pattern)
    if len(set(user_of.values())) == 1:
        raise InputError(
            "all labelled recordings are of one user, who cannot be held out; leave out --users and --user-pattern"
        )
    spans = spans_of([segment for video in labelled.values() for segment in video.segments or ()])
    new = NewModel(making, export_frame_encoder, np.diff(spans)[:, 0], bool(training and training.classifiers))
    wanted, resized = folder.model_input(sorted(labelled), new), bool(training and training.resize_rows)
    return load_dataset(
        labelled, folder, wanted, unlabelled=unlabelled, resized=resized, users=user_of, need_classes=bool(training)
    )


def export_frame_encoder(name: str, size: int) -> bytes:
    """Imports torch only if an encoder has to be made."""
    if not (find_spec("torch") and find_spec("transformers")):
        missing = missing_extra("what makes an encoder", "video")
        raise SetupError(f"--see motion would need no encoder. Otherwise, {missing}")
    from plr_train.export import frame_encoder

    return frame_encoder.export_frame_encoder(name, size)
