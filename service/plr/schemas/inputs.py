"""What a caller says about recordings and their files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from plr.core.errors import InputError
from plr.core.grid import GridRule, TimeGrid
from plr.schemas.base import Number, Strict

DEFAULT_ENCODER, DEFAULT_SIZE = "facebook/dinov2-small", 112

_Positive = Annotated[Number, Field(gt=0)]
_Rate = Annotated[Number, AfterValidator(lambda rate: TimeGrid.at(rate).rate)]


@dataclass(frozen=True)
class Flag:
    """Marks a field that is also an option of the command line. `value` stands for its value in the help."""

    value: str = ""


class GridOptions(Strict):
    """Where an array's rows lie in time."""

    rate: Annotated[_Rate | None, Flag("HZ")] = Field(
        None, description="Feature rows a second. Default: the model's; a new one takes it from the data."
    )
    offset: Annotated[Number | None, Flag("S")] = Field(
        None, description="Time of the first row's centre. Default: 0.5 / rate if rate is given."
    )
    sample_rate: Annotated[_Positive | None, Flag("HZ")] = Field(
        None, description="The arrays are a sensor's samples, this many a second."
    )

    def given(self) -> list[str]:
        return [
            name
            for name, value in self
            if name in InputOptions.model_fields and value is not None and value is not False
        ]


def refuse_grid_alone(grid: GridOptions, recording: object) -> None:
    if recording is None and (given := grid.given()):
        raise InputError(f"{given[0]} describes features, and there are none; posteriors have their own hop and offset")


class UploadOptions(GridOptions):
    field: Annotated[str | None, Flag("NAME")] = Field(
        None, description="The column, tier, attribute or control that holds the classes."
    )


class ExtractOptions(UploadOptions):
    transposed: Annotated[bool, Flag()] = Field(False, description="The arrays are [width, rows].")


class InputOptions(ExtractOptions):
    """How to read a folder of recordings, and the labels that go with it."""

    stride: Annotated[_Positive | None, Flag("FRAMES")] = Field(
        None, description="Frames from one row to the next. Each video's own frame rate then gives its grid."
    )
    window: Annotated[_Positive | None, Flag("FRAMES")] = Field(
        None, description="With --stride: frames that one row covers. Default: the stride."
    )
    offset_frames: Annotated[Number | None, Flag("FRAMES")] = Field(
        None, description="With --stride, in place of --window: the first row's centre."
    )
    fps: Annotated[_Positive | None, Flag("N")] = Field(
        None, description="With --stride: one frame rate for all videos. Without it: the same as --label-fps."
    )
    label_fps: Annotated[_Positive | None, Flag("N")] = Field(
        None, description="The frame rate of labels that count frames."
    )
    fit_duration: Annotated[bool, Flag()] = Field(
        False, description="Each video's rows span its duration in the annotations."
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = ("rate", "offset", "sample_rate"), ("stride", "window", "offset_frames"), ("fit_duration",)
        used = [given[0] for way in ways if (given := [flag_of(name) for name in way if name in self.given()])]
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

    encoder: Annotated[str | None, Flag("NAME")] = Field(
        None, description=f"On the Hugging Face hub, a folder, or an .onnx file. Default: {DEFAULT_ENCODER}."
    )
    size: Annotated[int | None, Flag("PIXELS")] = Field(
        None, ge=8, le=2048, description=f"Of the encoder's pictures. Default: {DEFAULT_SIZE}."
    )
    channels: Annotated[str | None, Flag("A,B,C")] = Field(
        None, description="A signal's columns. Default: all numbers but times, labels and ids."
    )


class Selection(Strict):
    """Which recordings of a folder to label."""

    videos: Annotated[Path | None, Flag("IDS.txt")] = Field(
        None, description="One video id a line. Default: every file in the folder."
    )
    annotations: Annotated[Path | None, Flag("FILE")] = Field(
        None, description="Gives the videos' frame rates and durations. Its labels are not used."
    )
    subset: Annotated[str | None, Flag("NAME")] = Field(
        None, description="With --annotations: label this subset's videos."
    )
    skip_missing: Annotated[bool, Flag()] = Field(False, description="Leave out videos that have no usable file.")


class TrainingSelection(Strict):
    """Whose labels a model learns from."""

    subset: Annotated[str | None, Flag("NAME")] = Field(
        None, description="Default: train, or the whole of a file without subsets."
    )
    labelled: Annotated[Path | None, Flag("IDS.txt")] = Field(
        None, description="Read only these videos' labels; one id a line."
    )
    label_rate: Annotated[str | None, Flag("SHARE")] = Field(
        None, description="Keep the labels of this share of each class's videos: 0.1 or 10%. Uses --seed."
    )
    skip_missing: Annotated[bool, Flag()] = Field(False, description="Leave out videos that have no file.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.labelled and self.label_rate is not None:
            raise ValueError("--labelled and --label-rate both choose the labelled videos; give one of them")
        return self


def flag_of(field: str) -> str:
    return f"--{field.replace('_', '-')}"
