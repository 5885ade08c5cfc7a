"""What a caller says about recordings and their files, and what the store says about an upload."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from plr.core.errors import InputError
from plr.core.grid import GridRule, TimeGrid
from plr.schemas.base import Number, Strict

DEFAULT_ENCODER, DEFAULT_SIZE = "facebook/dinov2-small", 112

_Positive = Annotated[Number, Field(gt=0)]
_Rate = Annotated[Number, AfterValidator(lambda rate: TimeGrid.at(rate).rate)]


class Flag(str):
    """Marks a field that is also a command-line option. The text stands for its value in the help, if it takes one."""


def option(value: str, description: str, default: Any = None, **limits: Any) -> Any:
    """A field with a `Flag`."""
    field = Field(default, description=description, **limits)
    field.metadata.append(Flag(value))
    return field


class GridOptions(Strict):
    """Where an array's rows lie in time."""

    rate: _Rate | None = option("HZ", "Rows, or frames of poses, a second. Default: the model's, or from the data.")
    offset: Number | None = option("S", "Time of the first row's centre. Default: 0.5 / rate if rate is given.")
    sample_rate: _Positive | None = option("HZ", "The arrays are a sensor's samples, this many a second.")

    def given(self) -> list[str]:
        stated = (name for name, value in self if value is not None and value is not False)
        return [name for name in stated if name in InputOptions.model_fields]


def refuse_grid_alone(grid: GridOptions, recording: object) -> None:
    if recording is None and (given := grid.given()):
        raise InputError(f"{given[0]} describes features, and there are none; posteriors have their own hop and offset")


class UploadOptions(GridOptions):
    field: str | None = option("NAME", "The column, tier, attribute or control that holds the classes.")


class StoredRecording(BaseModel):
    """An array's description has its features' shape and grid, and a video's its length."""

    features_id: str = Field(description="Stands for the recording in any request or job.")
    rows: int | None = None
    width: int | None = None
    rate: float | None = None
    offset: float | None = None
    seconds: float | None = None


class ExtractOptions(UploadOptions):
    transposed: bool = option("", "The arrays are [width, rows].", default=False)


class InputOptions(ExtractOptions):
    """How to read a folder of recordings, and the labels that go with it."""

    stride: _Positive | None = option("FRAMES", "Frames from row to row. A video's frame rate then gives its grid.")
    window: _Positive | None = option("FRAMES", "With --stride: frames that one row covers. Default: the stride.")
    offset_frames: Number | None = option("FRAMES", "With --stride, in place of --window: the first row's centre.")
    fps: _Positive | None = option("N", "With --stride: all videos' frame rate. Without it: the same as --label-fps.")
    label_fps: _Positive | None = option("N", "The frame rate of labels that count frames.")
    fit_duration: bool = option("", "Each video's rows span its duration in the annotations.", default=False)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = ("rate", "offset", "sample_rate"), ("stride", "window", "offset_frames"), ("fit_duration",)
        names = self.given()
        used = [given[0] for way in ways if (given := [flag_of(name) for name in way if name in names])]
        if len(used) > 1:
            raise ValueError(f"{used[0]} and {used[1]} place the rows in time in different ways; give one of them")
        if self.window is not None and self.offset_frames is not None:
            raise ValueError("--window and --offset-frames both place the first row; give one of them")
        if self.stride is None and (self.window, self.offset_frames) != (None, None):
            raise ValueError(f"{used[0]} needs --stride; give the frames from one feature row to the next")
        if self.stride is None and self.fps and self.label_fps:
            raise ValueError("without --stride, --fps is the same as --label-fps; give one of them")
        return self

    @classmethod
    def of(cls, request: GridOptions) -> "InputOptions":
        """Those of a request's fields that describe its recording."""
        return cls(**{name: value for name, value in request if name in cls.model_fields})

    @property
    def grid_rule(self) -> GridRule | None:
        if self.stride is None:
            return GridRule() if self.fit_duration else None
        first = (self.window or self.stride) / 2 if self.offset_frames is None else self.offset_frames
        return GridRule(self.stride, first, self.fps)


class FeatureOptions(Strict):
    """How a new model's features are made."""

    see: Literal["both", "motion", "appearance"] | None = option(
        "both|motion|appearance", "What is read from videos. motion needs no encoder and no download. Default: both."
    )
    encoder: str | None = option("NAME", f"A Hugging Face name, a folder or an .onnx file. Default: {DEFAULT_ENCODER}.")
    size: int | None = option("PIXELS", f"Of the encoder's pictures. Default: {DEFAULT_SIZE}.", ge=8, le=2048)
    channels: str | None = option("A,B,C", "A signal's columns. Default: all numbers but times, labels and ids.")


class Selection(Strict):
    """Which recordings of a folder to label."""

    videos: Path | None = option("IDS.txt", "One video id a line. Default: every file in the folder.")
    annotations: Path | None = option("FILE", "Gives the videos' frame rates and durations. Its labels are not used.")
    subset: str | None = option("NAME", "With --annotations: label this subset's videos.")
    skip_missing: bool = option("", "Leave out videos that have no usable file.", default=False)


class Users(Strict):
    """Which recordings show the same person or animal."""

    users: Path | None = option("FILE", "Lines of recording,user.")
    user_pattern: str | None = option("REGEX", "Finds the user in each id. Default: a user for each recording.")


class TrainingSelection(Users):
    """Whose labels a model learns from."""

    subset: str | None = option("NAME", "Default: train, or the whole of a file without subsets.")
    labelled: Path | None = option("IDS.txt", "Read only these videos' labels; one id a line.")
    label_rate: str | None = option("SHARE", "Keep labels of this share of each class's videos, by --seed: 0.1 or 10%.")
    skip_missing: bool = option("", "Leave out videos that have no file.", default=False)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.labelled and self.label_rate is not None:
            raise ValueError("--labelled and --label-rate both choose the labelled videos; give one of them")
        return self


class ReportOptions(Users):
    """What `plr evaluate` scores, compares and draws."""

    subset: str | None = option("NAME", "Default: the one that the predictions belong to.")
    before: Path | None = option("FILE", "The file that PREDICTIONS was refined from, to compare with.")
    plot: Path | None = option("FILE", "With --before: a .png, .svg or .pdf to draw.")
    timeline: Path | None = option("FILE", "Draw one recording's truth and records.")
    video: str | None = option("ID", "For --timeline. Default: the one with most errors.")


def flag_of(field: str) -> str:
    return f"--{field.replace('_', '-')}"
