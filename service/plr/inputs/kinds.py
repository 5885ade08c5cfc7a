"""The kinds of recording. A new kind is a class here and a place in `KINDS`; every interface then takes it."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import as_array, check_values
from plr.core.errors import InputError, quoted
from plr.core.grid import TimeGrid
from plr.core.names import VIDEO_ENDINGS, clean, without_pose_suffix
from plr.core.tables import find_columns
from plr.inputs.arrays import ARCHIVES, map_npy, read_archived, read_feature_table
from plr.inputs.poses.features import pose_features
from plr.inputs.poses.files import POSE_ENDINGS, holds_poses, is_hdf5, pose_files, read_poses
from plr.inputs.poses.tracks import Poses
from plr.inputs.recording import NO_MODEL, ModelInput, NewModel, Recording, Rows
from plr.inputs.signals.features import features_of, signal_spec_for, width_of
from plr.inputs.signals.samples import Signal
from plr.inputs.signals.table import NO_SIGNAL_HEADER, SIGNAL_ENDINGS, SignalTable, signal_tables
from plr.inputs.video.choice import choose_features
from plr.inputs.video.frames import duration, frame_rate
from plr.schemas.inputs import InputOptions
from plr.schemas.models import PoseFeatureSpec, SignalFeatureSpec
from plr.settings import Settings

log = logging.getLogger(__name__)

_FEATURE_FILE_OPTIONS = ("rate", "offset", "stride", "window", "offset_frames", "fps", "fit_duration", "transposed")


class ArrayRecording(Recording):
    """An .npy array of features, [rows, width], or for a sensor model of evenly spaced samples."""

    part, route, endings = "features", "features", (".npy", *ARCHIVES)
    takes = (*_FEATURE_FILE_OPTIONS, "sample_rate")

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """Where one HDF5 file holds poses, the others are damaged ones or the tracker's by-products."""
        files = super().files(path)
        return [file for file in files if not is_hdf5(file)] if any(map(holds_poses, files)) else files

    def values(self) -> NDArray[Any]:
        if isinstance(self.source, Path) and self.source.suffix.lower() in ARCHIVES:
            values = read_archived(self.source, self.member)
        elif isinstance(self.source, Path) or hasattr(self.source, "seek"):
            with self.opened() as file:
                values = map_npy(file)
        else:
            values = as_array(self.source)
        return values.T if self.options.transposed else values

    def read(self, wanted: ModelInput) -> Rows:
        values, options = self.values(), self.options
        if self._are_samples(values, wanted):
            if options.grid_rule or (options.rate and options.sample_rate):
                raise InputError("these are a sensor's samples; give only their rate, as sample_rate (--sample-rate)")
            signal = Signal(values, options.sample_rate or options.rate or wanted.signal_spec().sample_rate)
            spec = _signal_spec(signal, wanted)
            # The offset is that of the first sample's centre.
            late_s = 0.0 if options.offset is None else options.offset - 0.5 / signal.rate
            return Rows(features_of(signal, spec), TimeGrid(spec.rate, spec.grid.offset + late_s))
        if isinstance(self.source, Path) and values.ndim == 2 and values.shape[0] == wanted.width != values.shape[1]:
            raise InputError(f"it has shape {list(values.shape)}, so it looks transposed; check --transposed")
        return Rows(values)

    def is_raw(self, wanted: ModelInput) -> bool:
        takes_signals = wanted.no_model or isinstance(wanted.made_by, SignalFeatureSpec)
        return takes_signals and self._are_samples(self.values(), wanted)

    @property
    def needs_converting(self) -> bool:
        return self.source.suffix.lower() != ".npy" or self.options.transposed

    def _are_samples(self, values: NDArray[Any], wanted: ModelInput) -> bool:
        spec = wanted.made_by
        other_width = isinstance(spec, SignalFeatureSpec) and values.shape[1:] != (width_of(spec),)
        return bool(self.options.sample_rate) or (other_width and not self.made_by)

    def settled(self, wanted: ModelInput) -> Self:
        if not self.is_raw(wanted):
            return replace(self.on_grid(self.features(wanted).grid), made_by=wanted.made_by)
        rate = self.options.sample_rate or self.options.rate or wanted.signal_spec().sample_rate
        return replace(self, options=InputOptions(sample_rate=rate, offset=self.options.offset))

    def model_input(self, new: NewModel) -> ModelInput:
        if not (rate := self.options.sample_rate):
            return super().model_input(new)
        return _signal_input(self, Signal(self.values(), rate), new)

    def describe(self, wanted: ModelInput) -> dict[str, float]:
        if not self.is_raw(wanted):
            check_values(self.features(wanted).values)
        return super().describe(wanted)


class VideoRecording(Recording):
    """A video file."""

    part, route, endings = "video", "videos", tuple(f".{ending}" for ending in VIDEO_ENDINGS.split("|"))
    settles, costly = ("rate", "see", "encoder", "size"), True
    always_nested = True

    def read(self, wanted: ModelInput) -> Rows:
        with TemporaryFile() as out:
            self.write_features(wanted, out)
            return Rows(map_npy(out), wanted.video_spec().grid)

    def write_features(self, wanted: ModelInput, out: IO[bytes]) -> None:
        with self.opened() as file:
            wanted.extractor.write(file, out)

    def model_input(self, new: NewModel) -> ModelInput:
        fps = None
        # A file that cannot be read is named when its turn comes.
        with suppress(InputError), self.opened() as file:
            fps = frame_rate(file)
        spec, graph = choose_features(new.options, self.options.rate, new.label_lengths_s, fps, new.export_encoder)
        return ModelInput(grid=spec.grid, made_by=spec, frame_encoder=graph, compute=Settings.load().compute)

    def describe(self, wanted: ModelInput) -> dict[str, float]:
        wanted.video_spec()
        with self.opened() as file:
            return {"seconds": duration(file)}


class PoseRecording(Recording):
    """Tracked points: DeepLabCut's CSV or HDF5, or SLEAP's analysis file."""

    part, route, endings = "poses", "poses", POSE_ENDINGS
    takes, always_nested = ("rate", "offset"), True

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        files = pose_files(super().files(path) if path.is_dir() else [path])
        # As with any other table, a CSV file beside videos does not take their place.
        if files and not any(map(is_hdf5, files)) and VideoRecording.files(path):
            log.warning("The videos in %s are used. To use the pose tables beside them, move those elsewhere.", path)
            return []
        return files

    @classmethod
    def video_of(cls, file: Path) -> str:
        return without_pose_suffix(file.stem)

    @classmethod
    def feature_spec(cls, wanted: ModelInput) -> PoseFeatureSpec:
        return wanted.pose_spec()

    def read(self, wanted: ModelInput) -> Rows:
        rate, poses = self._frame_rate(wanted), self._poses()
        spec = poses.own_spec(rate) if wanted.no_model else wanted.pose_spec()
        # The offset is that of the first frame's centre.
        late_s = 0.0 if self.options.offset is None else self.options.offset - 0.5 / rate
        return Rows(pose_features(poses, rate, spec), TimeGrid(spec.rate, spec.grid.offset + late_s))

    def model_input(self, new: NewModel) -> ModelInput:
        spec = self._poses().own_spec(self._frame_rate(NO_MODEL))
        log.info("Reading poses with %s.", spec)
        return ModelInput(grid=spec.grid, made_by=spec)

    def settled(self, wanted: ModelInput) -> Self:
        return replace(self, options=InputOptions(rate=self._frame_rate(wanted), offset=self.options.offset))

    def describe(self, wanted: ModelInput) -> dict[str, float]:
        """Its own frames, and not the rows that this model makes of them."""
        rate, poses = self._frame_rate(wanted), self._poses()
        poses.tracks_of((poses.own_spec(rate) if wanted.no_model else wanted.pose_spec()).animals)
        return {"rate": rate, "seconds": poses.frame_count / rate}

    def _frame_rate(self, wanted: ModelInput) -> float:
        usual = None if wanted.no_model else wanted.pose_spec().rate
        if (rate := self.options.rate or usual) is None:
            raise InputError(
                "a pose table does not say its frame rate; give rate (--rate), its video's frames a second"
            )
        return rate

    def _poses(self) -> Poses:
        with self.opened() as file:
            return read_poses(file)


class SignalRecording(Recording):
    """A sensor's CSV or TSV file, with a time column."""

    part, route, endings = "signal", "signals", SIGNAL_ENDINGS
    takes, settles = ("field",), ("rate", "sample_rate", "channels")

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return signal_tables(path)

    def read(self, wanted: ModelInput) -> Rows:
        known, field = None if wanted.no_model else wanted.signal_spec(), self.options.field
        with self.opened() as file:
            table = self._table(file)
            signal = table.signal_for(known, field) if known else table.signal(table.channels(field, ()), None)
        return Rows(features_of(signal, spec := _signal_spec(signal, wanted)), spec.grid)

    def model_input(self, new: NewModel) -> ModelInput:
        with self.opened() as file:
            table, listed = self._table(file), list(filter(None, map(clean, (new.options.channels or "").split(","))))
            names = listed or table.channels(self.options.field, new.files)
            signal, used = table.signal(names, self.options.sample_rate), table.layout.columns(names)
        unused = (name for index, name in enumerate(table.layout.header) if name and index not in used)
        log.info("Not taken as channels: %s. --channels overrides that.", quoted(unused, 20))
        return _signal_input(self, signal, new)

    def describe(self, wanted: ModelInput) -> dict[str, float]:
        """Its samples are read only when they are used."""
        names = () if wanted.no_model else wanted.signal_spec().names
        with self.opened() as file:
            self._table(file).layout.columns(names)
        return {}

    def _table(self, file: IO[bytes]) -> SignalTable:
        return SignalTable(file, self.source if isinstance(self.source, Path) else "A request's signal")


class TableRecording(Recording):
    """Features as a CSV or TSV file. Columns with names are found by them."""

    part, endings, takes = "table", (".csv", ".tsv"), _FEATURE_FILE_OPTIONS

    def read(self, wanted: ModelInput) -> Rows:
        if isinstance(wanted.made_by, SignalFeatureSpec):
            raise InputError(NO_SIGNAL_HEADER)
        if isinstance(wanted.made_by, PoseFeatureSpec):
            raise InputError("this model takes pose tables; give DeepLabCut's or SLEAP's file as poses, header and all")
        values, names = self.table()
        if isinstance(wanted.made_by, tuple) and names:
            return Rows(values[:, find_columns(names, wanted.made_by)])
        return Rows(values, columns=names)

    def table(self) -> tuple[NDArray[Any], tuple[str, ...]]:
        with self.opened() as file:
            values, names = read_feature_table(file)
        return (np.transpose(values), ()) if self.options.transposed else (values, names)

    def model_input(self, new: NewModel) -> ModelInput:
        return ModelInput(made_by=self.table()[1] or None)


# A folder is taken to hold the first kind that it has: a table beside arrays is more likely their labels.
KINDS: tuple[type[Recording], ...] = (ArrayRecording, PoseRecording, VideoRecording, SignalRecording, TableRecording)


def _signal_spec(signal: Signal, wanted: ModelInput) -> SignalFeatureSpec:
    if not wanted.no_model:
        return wanted.signal_spec()
    # Nothing says how short the labels are, so rows are as short as still gives their statistics a meaning.
    return signal_spec_for(signal, min(float(f"{signal.rate / 6:.2g}"), 1000), None, np.empty(0), False)


def _signal_input(recording: Recording, signal: Signal, new: NewModel) -> ModelInput:
    options = recording.options
    spec = signal_spec_for(signal, options.rate, options.sample_rate, new.label_lengths_s, new.keeps_samples)
    log.info("Reading signals of %s.", spec)
    return ModelInput(grid=spec.grid, made_by=spec)
