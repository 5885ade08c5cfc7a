"""A recording, what a model takes, and the one function that holds the two against each other."""

import hashlib
import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from plr.core.annotations import Video
from plr.core.arrays import FloatArray, check_layout
from plr.core.errors import InputError
from plr.core.grid import GridRule, TimeGrid, rows_at
from plr.inputs.video.choice import MOTION_ALONE, ExportEncoder
from plr.inputs.video.extractor import Extractor
from plr.schemas.inputs import FeatureOptions, InputOptions, flag_of
from plr.schemas.models import FeatureSpec, ModelInfo, PoseFeatureSpec, SignalFeatureSpec, VideoFeatureSpec
from plr.settings import Compute

# How features were made: from a video, a signal or poses, or from a table's named columns.
MadeBy = FeatureSpec | tuple[str, ...]


@dataclass(frozen=True)
class ModelInput:
    """What a model takes. One that is still to be trained has no width yet, and perhaps no grid."""

    width: int | None = None
    grid: TimeGrid | None = None
    grid_rule: GridRule | None = None
    made_by: MadeBy | None = None
    # The graph that encodes a video's frames, and where it runs.
    frame_encoder: bytes = field(default=b"", repr=False)
    compute: Compute = field(default_factory=Compute)
    # False where features are to be resampled to the grid, which bounds their rate.
    any_rate: bool = True
    # With no model at all, plr makes what features it can, and a recording has to say its own rate.
    no_model: bool = False

    @classmethod
    def of(cls, info: ModelInfo) -> "ModelInput":
        made_by = info.video_spec or info.signal_spec or info.pose_spec or info.columns or None
        return cls(info.width, TimeGrid(info.rate, info.offset), info.grid_rule, made_by)

    @cached_property
    def extractor(self) -> Extractor:
        return Extractor(self.video_spec(), self.frame_encoder, self.compute)

    def video_spec(self) -> VideoFeatureSpec:
        if self.no_model:
            return MOTION_ALONE
        if not isinstance(self.made_by, VideoFeatureSpec):
            raise InputError("this model does not take videos; train it on videos, or on the output of plr extract")
        return self.made_by

    def signal_spec(self) -> SignalFeatureSpec:
        if not isinstance(self.made_by, SignalFeatureSpec):
            raise InputError("this model does not take signals, such as tables with a time column; train one on them")
        return self.made_by

    def pose_spec(self) -> PoseFeatureSpec:
        if not isinstance(self.made_by, PoseFeatureSpec):
            raise InputError("this model does not take pose tables; train one on them")
        return self.made_by


NO_MODEL = ModelInput(no_model=True)


@dataclass(frozen=True)
class NewModel:
    """All that decides how a new model's features are made, besides its recordings."""

    options: FeatureOptions
    export_encoder: ExportEncoder
    # The lengths of its labels, from which the rows of a signal or a video take their rate.
    label_lengths_s: FloatArray = field(default_factory=lambda: np.empty(0))
    keeps_samples: bool = False
    # All its recordings, for what one of them cannot show.
    files: Sequence[Path] = ()


class Features(NamedTuple):
    values: NDArray[Any]  # [rows, width], perhaps a mapped file
    grid: TimeGrid
    # The names of columns that had to be taken by position, as the model knows none.
    columns: tuple[str, ...] = ()


class Rows(NamedTuple):
    """As `Features`, but with a grid only where the source has its own times."""

    values: NDArray[Any]
    grid: TimeGrid | None = None
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recording:
    """A source, and what the caller has said about it. Each kind is a subclass in `kinds.py`."""

    # The name of its part in a form, and its files' endings.
    part: ClassVar[str]
    endings: ClassVar[tuple[str, ...]]
    # The options that mean something for this kind. Any other is refused.
    takes: ClassVar[tuple[str, ...]] = ()
    # Further ones that say how a new model is to make its features, and are the model's from then on.
    settles: ClassVar[tuple[str, ...]] = ()
    # The store keeps the sources of a kind with a route, which is also their folder there. Others go as arrays.
    route: ClassVar[str | None] = None
    # Whether its features take so long to make that they are kept.
    costly: ClassVar[bool] = False
    # Whether subfolders count even in a folder that has such files of its own. Beside arrays, they hold other things.
    always_nested: ClassVar[bool] = False

    source: Any  # a path or an open file; for an array, also the values
    options: InputOptions = field(default_factory=InputOptions)
    # Its frame rate and duration, where the annotations give them.
    facts: Video = field(default_factory=lambda: Video(None))
    # Set where plr made the array itself.
    made_by: MadeBy | None = None
    # Its name in a file that holds many recordings.
    member: str | None = None

    def features(self, wanted: ModelInput) -> Features:
        """As the model takes them. Refuses a recording, or an option, that does not fit the model."""
        self.refuse_unused(self.options.given())
        _check_made_alike(self.made_by, wanted.made_by)
        values, own_grid, columns = self.read(wanted)
        check_layout(values.shape, values.dtype, wanted.width)
        grid = own_grid or self._grid(len(values), wanted)
        if wanted.grid and not wanted.any_rate:
            rows_at(wanted.grid.rate, len(values), grid)
        made_by = wanted.made_by
        if isinstance(made_by, SignalFeatureSpec) and not np.isclose(grid.rate, made_by.rate):
            raise InputError(f"this model makes {made_by.rate:g} rows a second of a signal; give it the signal itself")
        return Features(values, grid, columns)

    def read(self, wanted: ModelInput) -> Rows:
        raise NotImplementedError

    def write_features(self, wanted: ModelInput, out: IO[bytes]) -> None:
        """As an .npy file."""
        np.save(out, self.features(wanted).values)

    def model_input(self, new: NewModel) -> ModelInput:
        """What a model takes that is trained on recordings like this one."""
        return ModelInput(made_by=self.made_by)

    @classmethod
    def feature_spec(cls, wanted: ModelInput) -> FeatureSpec:
        """How the model makes features of a raw recording of this kind."""
        return wanted.video_spec() if cls.costly else wanted.signal_spec()

    def is_raw(self, wanted: ModelInput) -> bool:
        """Whether plr makes its features, which another model would make in another way."""
        return self.route is not None

    @property
    def needs_converting(self) -> bool:
        """Whether its file has to become a plain .npy before it can be mapped or uploaded."""
        return self.route is None

    def describe(self, wanted: ModelInput) -> dict[str, float]:
        """Checks an upload -> what the store says about it"""
        values, grid, _ = self.features(wanted)
        return {"rows": len(values), "width": values.shape[1], "rate": grid.rate, "offset": grid.offset}

    def settled(self, wanted: ModelInput) -> Self:
        """With what this model takes for granted spelt out, so that it means the same to any other."""
        return self

    def content_id(self) -> str:
        """The id under which a server keeps a settled recording."""
        options = self.options
        if options.rate and options.offset is not None:
            digest = hashlib.sha256(struct.pack("<2d", options.rate, options.offset))
            digest.update(repr(self.made_by).encode() if self.made_by else b"")
        else:
            digest = hashlib.sha256((self.part + (options.model_dump_json() if options.given() else "")).encode())
        with self.opened() as file:
            while part := file.read(2**20):
                digest.update(part)
        return digest.hexdigest()[:32]

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """Those of this kind in a folder. Names that begin with "._" are macOS metadata."""
        listed = sorted(path.iterdir()) if path.is_dir() else []
        named = (file for file in listed if file.suffix.lower() in cls.endings and not file.name.startswith("._"))
        return [file for file in named if not file.is_dir()]

    @classmethod
    def video_of(cls, file: Path) -> str:
        """The id that a file's name gives it."""
        return file.stem

    @classmethod
    def refuse_unused(cls, given: list[str]) -> None:
        if unused := [name for name in given if name not in cls.takes]:
            hint = ", which has its own times" if unused[0] in ("rate", "offset", "stride", "fit_duration") else ""
            raise InputError(f"{unused[0]} ({flag_of(unused[0])}) is not for {cls.part} input{hint}; leave it out")

    def on_grid(self, grid: TimeGrid) -> Self:
        return replace(self, options=InputOptions(rate=grid.rate, offset=grid.offset))

    def opened(self) -> AbstractContextManager[IO[bytes]]:
        if not isinstance(self.source, Path):
            self.source.seek(0)
            return nullcontext(self.source)
        try:
            return self.source.open("rb")
        except OSError as error:
            raise InputError(f"{error.strerror}; check the file") from None

    def _grid(self, rows: int, wanted: ModelInput) -> TimeGrid:
        """The caller's word comes first, then the rule that the model was trained with, then the model's one grid."""
        options = self.options
        if rule := options.grid_rule or (wanted.grid_rule if options.rate is None else None):
            if grid := rule.grid(rows, self.facts.fps, self.facts.duration):
                return grid.overridden(None, options.offset)
            if rule.required:
                raise InputError(_lacking(rule, given=bool(options.grid_rule)))
        if wanted.no_model and options.rate is None:
            raise InputError("with no model, plr cannot know how many rows a second there are; give rate (--rate)")
        # Until a new model has a grid, only the number of rows matters.
        return (wanted.grid or TimeGrid.at(1)).overridden(options.rate, options.offset)


def _lacking(rule: GridRule, given: bool) -> str:
    if given and rule.stride:
        keys = '"fps", or "frame" and "duration"'
        return f"--stride needs its frame rate; give a positive {keys}, in JSON annotations, or --fps"
    if given:
        return '--fit-duration needs its duration; give a positive "duration" in JSON annotations'
    fact = "frame rate" if rule.stride else "duration"
    return f"this model's videos each have their own time grid; give this one's rate, or --annotations with its {fact}"


def _check_made_alike(found: MadeBy | None, wanted: MadeBy | None) -> None:
    """Of a video's features, only the rate may differ: they are resampled."""
    if isinstance(found, VideoFeatureSpec) and isinstance(wanted, VideoFeatureSpec):
        alike = (found.graph, found.size, found.motion) == (wanted.graph, wanted.size, wanted.motion)
    else:
        alike = not found or not wanted or found == wanted
    if not alike:
        raise InputError(
            f"these features were made for another model, from {found!s:.200}, and not as this one makes its "
            f"own from {wanted!s:.200}; give it the recording itself, or run plr extract with --model"
        )
