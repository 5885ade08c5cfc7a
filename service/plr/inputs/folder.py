"""A folder of recordings of one kind. It hands out their features as .npy files, which can be mapped.

Those that plr has to make go into `plr extract`'s folder, the cache of videos' features, or a temporary one.
"""

import hashlib
import logging
import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import quote

from plr.core.annotations import Annotations, Video, named_for
from plr.core.errors import InputError, NotFoundError, SetupError, errors_about, quoted, try_each
from plr.core.files import replacing, write_file
from plr.core.grid import TimeGrid
from plr.core.names import VideoIds
from plr.core.progress import in_parallel
from plr.inputs.arrays import ARCHIVES, names_in, to_npy
from plr.inputs.kinds import KINDS, ArrayRecording
from plr.inputs.listing import DESCRIPTIONS, arrays_in, list_recordings
from plr.inputs.poses.files import holds_poses
from plr.inputs.recording import ModelInput, NewModel, Recording
from plr.inputs.signals.features import Trace
from plr.inputs.video.choice import agrees_with, choose_features
from plr.runtime import usable_cores
from plr.schemas.base import as_json, parse
from plr.schemas.inputs import InputOptions
from plr.schemas.models import FeatureSpec, SignalFeatureSpec, VideoFeatureSpec
from plr.settings import Settings

log = logging.getLogger(__name__)

_FRAME_ENCODER = "extraction.onnx"
# Each also decodes and encodes in threads of its own.
_MOST_VIDEOS_AT_ONCE = 4


class Shape(NamedTuple):
    rows: int
    width: int
    grid: TimeGrid


Shapes = Mapping[str, Shape]


class RecordingFolder:
    """One archive of arrays, signal or pose table also serves as a folder. Ids are looked up, not joined to a path."""

    def __init__(self, path: Path, options: InputOptions | None = None, out: Path | None = None) -> None:
        """Features that have to be made go into `out`, or else where they serve only plr."""
        self.path, self._archive = path, path.suffix.lower() in ARCHIVES and path.is_file() and not holds_poses(path)
        self.kind, self._files = self._listing()
        self.names, self.extracted = list(self._files), ExtractedFolder(path, out)
        self.ids, self.made_by = VideoIds(self._files), _made_by_in(path) if self.kind is ArrayRecording else None
        options = options or InputOptions()
        # These may be meant for the labels.
        for_labels = {"label_fps": True, "fps": options.stride is None, "field": "field" not in self.kind.takes}
        others = {name for name, is_for_labels in for_labels.items() if is_for_labels}
        self.options = InputOptions(**options.model_dump(exclude=others))
        if self.made_by:
            if self.options.given() not in ([], ["rate"]) or self.options.rate not in (None, self.made_by.rate):
                rate = f"{self.made_by.rate:g} rows a second"
                raise InputError(f"the features in {path} have their own {rate}; give no other grid")
            self.options = InputOptions(rate=self.made_by.rate)

    def _listing(self) -> tuple[type[Recording], dict[str, Path]]:
        if self._archive:
            with errors_about(self.path):
                return ArrayRecording, dict.fromkeys(names_in(self.path), self.path)
        if found := list_recordings(self.path, KINDS):
            return found
        if not self.path.is_dir():
            raise NotFoundError(f"{self} is not a folder; give the one that holds a file for each video")
        raise NotFoundError(f"{self} holds no .npy files, other arrays or videos; save each as <video id>.npy")

    def __str__(self) -> str:
        return str(self.path)

    @property
    def files(self) -> list[Path]:
        """All that it may read."""
        return [*self._files.values(), *(self.path / name for name in (*DESCRIPTIONS.values(), _FRAME_ENCODER))]

    def named(self, annotations: Annotations) -> Annotations:
        """Under ids that find their files here. Labels of one path must not go to a file that may be another's."""
        annotations, owners = named_for(annotations, self.ids), dict[str, str]()
        for name, video in annotations.items():
            if ("/" in name or "\\" in name) and len(found := self.ids.matches(name)) == 1:
                other = owners.setdefault(found[0], name)
                if other != name and (video.segments is not None or annotations[other].segments is not None):
                    raise InputError(
                        f"videos {other!r} and {name!r} both match {found[0]!r}; "
                        "give the folder that holds both of their subfolders, or remove one"
                    )
        return annotations

    def stems(self, names: Iterable[str], skip_missing: bool = False, *, quiet: bool = False) -> dict[str, str]:
        """Each id as this folder spells it. One without a file is refused, unless it is to be skipped or kept quiet."""
        found = self.ids.find_each(names)
        if not quiet and (missing := [name for name, stem in found.items() if stem is None]):
            lacks = f"{self} has no {'feature' if self.kind is ArrayRecording else self.kind.part} file"
            if not skip_missing:
                raise NotFoundError(f"{lacks} for {quoted(missing)}; add it, or give --skip-missing")
            log.warning("Left out %d of %d videos: %s for %s.", len(missing), len(found), lacks, quoted(missing))
        return {name: stem for name, stem in found.items() if stem is not None}

    def recording(self, name: str, facts: Video | None = None) -> Recording:
        if (stem := self.ids.find(name)) is None:
            raise NotFoundError(f"{self} has no feature file for {quoted([name])}")
        recording = self.kind(self._files[stem], self.options, facts or Video(None), self.made_by)
        return replace(recording, member=stem) if self._archive else recording

    def model_input(self, names: Iterable[str], new: NewModel) -> ModelInput:
        """For a model that is to learn from these. The first that can be read settles what the options leave open."""
        given = [*new.options.model_dump(exclude_defaults=True), *self.options.given()]
        self.kind.refuse_unused([option for option in given if option not in self.kind.settles])
        new = replace(new, files=list(self._files.values()))
        wanted = self._as_extracted_before(new) or self._first_input(list(map(self.recording, names)), new)
        if wanted.grid:
            if self.options.offset is not None:
                raise InputError(f"the features of {self} will have their own time grid; leave out --offset")
            self.options = InputOptions(**self.options.model_dump(exclude={"rate", *self.kind.settles}))
        if isinstance(self.made_by, VideoFeatureSpec):
            if (graph := _frame_encoder_in(self.path, self.made_by)) is None:
                raise InputError(
                    f"{self.path / _FRAME_ENCODER} is missing or damaged; restore it, or run plr extract again"
                )
            return replace(wanted, frame_encoder=graph)
        return wanted

    def _as_extracted_before(self, new: NewModel) -> ModelInput | None:
        """More videos join an extracted folder with the features that it has, whatever the defaults are now."""
        out = self.extracted.out
        if not (out and self.kind.costly and isinstance(spec := _made_by_in(out), VideoFeatureSpec) and arrays_in(out)):
            return None
        if not agrees_with(spec, new.options, self.options.rate):
            return None
        if new.options.encoder or (graph := _frame_encoder_in(out, spec)) is None:
            # The encoder that is named may have changed since, and one that is lost has to be made again.
            same = new.options.model_copy(update={"encoder": new.options.encoder or spec.encoder, "size": spec.size})
            graph = choose_features(same, spec.rate, new.label_lengths_s, None, new.export_encoder)[1]
            spec = spec.model_copy(update={"graph": hashlib.sha256(graph).hexdigest()})
        return ModelInput(grid=spec.grid, made_by=spec, frame_encoder=graph, compute=Settings.load().compute)

    def _first_input(self, recordings: list[Recording], new: NewModel) -> ModelInput:
        faults = []
        for recording in recordings:
            try:
                return recording.model_input(new)
            except InputError as error:
                # A video's features do not depend on the video, so another would fail alike.
                if recording.costly:
                    raise
                faults.append(f"{recording.source}: {error}")
        raise InputError(faults[0])

    def arrays(
        self, facts: Annotations, wanted: ModelInput, faults: dict[str, str] | None = None
    ) -> tuple[dict[str, Recording], Shapes]:
        """An .npy file of each video's features, on its grid. What fails is noted in `faults`, or else is an error."""
        self.kind.refuse_unused(self.options.given())
        shapes = {}

        def attempt(name: str) -> Recording | InputError:
            try:
                recording = self.recording(name, facts[name])
                with errors_about(f"{recording.source}: {name}" if self._archive else recording.source):
                    saved = self.extracted.array(self.ids.find(name) or name, recording, wanted)
                    values, grid, _ = saved.features(wanted)
            except InputError as error:
                return error
            shapes[name] = Shape(len(values), values.shape[1], grid)
            return saved.on_grid(grid)

        def array(name: str) -> Recording:
            if isinstance(outcome := outcomes[name], InputError):
                raise outcome
            return outcome

        at_once = min(usable_cores(), _MOST_VIDEOS_AT_ONCE) if self.kind.costly else 1
        outcomes = dict(zip(facts, in_parallel("reading", attempt, facts, at_once), strict=True))
        arrays = try_each(facts, array, faults)
        return arrays, {name: shapes[name] for name in arrays}


def check_durations(facts: Annotations, shapes: Shapes, *, lenient: bool = False) -> None:
    """Unless `lenient`, the grids are refused if most of the videos' durations contradict them."""
    durations = _durations(facts, shapes)
    rows = {name: shapes[name].rows for name in durations}
    expected = {name: shapes[name].grid.rate * duration for name, duration in durations.items()}
    # A feature window leaves a few rows fewer than the duration suggests.
    off = [name for name in durations if abs(rows[name] - expected[name]) > max(8, 0.1 * rows[name])]
    if len(off) > len(durations) / 2 and not lenient:
        seconds = sum(durations[name] for name in off)
        used, implied = (sum(counts[name] for name in off) / seconds for counts in (expected, rows))
        raise InputError(
            f"the time grid has {used:.3g} rows a second but the durations imply about {implied:.3g} rows a second; "
            "check --rate, or --stride and the frame rate, or give --fit-duration for features of a fixed length, "
            "and check that the arrays are [rows, width] and not transposed"
        )
    if off:
        log.warning("The durations of %s do not fit their rows and time grid; times there may be off.", quoted(off))


def implied_rate(facts: Annotations, rows: Mapping[str, int]) -> float:
    """The one feature rate that all the videos' durations agree on."""
    durations = _durations(facts, rows)
    rate = sum(rows[name] for name in durations) / sum(durations.values()) if durations else None
    if rate is None or any(abs(rows[name] - rate * duration) > 1.5 for name, duration in durations.items()):
        raise InputError(
            "the annotations' durations do not fix one feature rate; give --rate, in feature rows a second, "
            "or --stride or --fit-duration if it differs by video"
        )
    # Videos of one length agree on a rate even if a feature window has cost each of them some rows.
    level = logging.INFO if len({rows[name] for name in durations}) > 1 else logging.WARNING
    log.log(level, "Using %.6g rows a second, from the videos' durations; --rate overrides it.", rate)
    return float(f"{rate:.6g}")


def _durations(facts: Annotations, names: Iterable[str]) -> dict[str, float]:
    return {name: duration for name in names if (duration := facts[name].duration) and duration > 0}


def _made_by_in(folder: Path) -> FeatureSpec | None:
    for schema, name in DESCRIPTIONS.items():
        if (path := folder / name).is_file():
            with errors_about(path):
                return parse(schema, path.read_bytes())
    return None


def _frame_encoder_in(folder: Path, spec: VideoFeatureSpec) -> bytes | None:
    """Empty if these features need none, and None if it is missing or damaged."""
    graph = path.read_bytes() if spec.graph and (path := folder / _FRAME_ENCODER).is_file() else b""
    return graph if spec.graph in (None, hashlib.sha256(graph).hexdigest()) else None


class ExtractedFolder:
    """Beside a costly array lies a fingerprint of the file that it was made from, so that it is made only once."""

    def __init__(self, sources: Path, out: Path | None) -> None:
        self._sources, self.out, self._described = sources, out, False
        self._columns: dict[tuple[str, ...], str] = {}
        self.new, self._lock = 0, threading.Lock()

    def array(self, stem: str, recording: Recording, wanted: ModelInput) -> Recording:
        """A recording that is already an .npy file of features stays where it is."""
        if not (self.out or recording.needs_converting or recording.is_raw(wanted)):
            return recording
        with self._lock:
            folder = self._folder(recording, wanted)
        # A file's id leads to the same subfolder here. The name of an archive's member could lead anywhere.
        *inner, name = stem.split("/") if recording.member is None else [stem]
        name = quote(name, safe=" ") if "/" in name or "\\" in name else name
        array = folder.joinpath(*inner, f"{name}.npy")
        if recording.costly:
            self._make_once(recording, wanted, array)
            return ArrayRecording(array, made_by=wanted.made_by).on_grid(wanted.video_spec().grid)
        values, grid, columns = recording.features(wanted)
        if columns and self._columns.setdefault(columns, stem) and len(self._columns) > 1:
            other = next(iter(self._columns.values()))
            del self._columns[columns]
            raise InputError(f"its columns are not those of {other!r} in the same order, and the model names none")
        if isinstance(spec := wanted.made_by, SignalFeatureSpec):
            warn_of_dropouts(recording.source, Trace.of(values, grid, spec).dropouts.tolist())
        write_file(array, to_npy(values))
        self.new += 1
        return ArrayRecording(array, made_by=wanted.made_by).on_grid(grid)

    def _make_once(self, recording: Recording, wanted: ModelInput, array: Path) -> None:
        mark, stamp = array.with_name(f".{array.stem}.source"), _fingerprint(recording)
        if array.is_file() and mark.is_file() and mark.read_bytes() == stamp:
            return
        with replacing(array) as scratch, scratch.open("wb") as out:
            recording.write_features(wanted, out)
            mark.unlink(missing_ok=True)
        write_file(mark, stamp)
        with self._lock:
            self.new += 1

    def _folder(self, recording: Recording, wanted: ModelInput) -> Path:
        if not (self.out or recording.costly):
            return Path(self._scratch.name)
        if not recording.is_raw(wanted):
            raise InputError(
                "it is neither a video nor a signal nor poses; for an array of samples, give --sample-rate"
            )
        spec = recording.feature_spec(wanted)
        key = hashlib.sha256(bytes(self._sources.resolve()) + as_json(spec)).hexdigest()[:16]
        folder = self.out or Settings.load().cache_dir.expanduser() / key
        if not self._described:
            if (present := _made_by_in(folder)) != spec and arrays_in(folder):
                raise SetupError(f"{folder} holds features from {present or 'elsewhere'}; give --out another folder")
            if isinstance(spec, VideoFeatureSpec) and _frame_encoder_in(folder, spec) is None:
                write_file(folder / _FRAME_ENCODER, wanted.frame_encoder)
            write_file(folder / DESCRIPTIONS[type(spec)], as_json(spec))
            self._described = True
        return folder

    @cached_property
    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix="plr-features-")


def _fingerprint(recording: Recording) -> bytes:
    """Of its size and its two ends, which hold a video's index."""
    with recording.opened() as file:
        head, size = file.read(2**20), file.seek(0, os.SEEK_END)
        file.seek(max(size - 2**20, 0))
        return hashlib.sha256(b"%d %b%b" % (size, head, file.read())).hexdigest().encode()


def warn_of_dropouts(file: object, gaps: list[list[float]]) -> None:
    if gaps:
        total_s = sum(end - start for start, end in gaps)
        log.warning("%s has dropouts: %d, of %.1f s in all, the first at %.1f s.", file, len(gaps), total_s, gaps[0][0])
