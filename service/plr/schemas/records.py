"""Requests and replies of activity records: one timeline, without overlaps. Times are in seconds."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, JsonValue, PlainSerializer, PlainValidator, model_validator

from plr.core.arrays import MAX_ROWS, FloatArray, as_features
from plr.core.grid import TimeGrid
from plr.core.names import BACKGROUND, clean, is_background
from plr.schemas.base import Interval, Number, Share, Strict, parse

MAX_CLASSES, MAX_SCALES = 1000, 8
# Steps times the square of the classes.
_MOST_WORK = 10**10

Fusion = Literal["lbsa", "average", "weighted", "two-scale"]
Preset = Literal["fitted", "source", "source-relaxed"]
_Seconds = Annotated[Number, Field(ge=0, le=1e7)]
_Width = Annotated[Number, Field(ge=0, le=600)]
_Chance = Annotated[Number, Field(ge=1e-9, le=1)]
_Count = Annotated[int, Field(ge=0, le=10**9)]


class ClassPrior(Strict):
    """What labelled recordings show of one class."""

    count: int = Field(ge=1, le=10**9)
    seconds: Number = Field(ge=1e-6, le=1e7, description="Its usual length.")
    spread: Number = Field(ge=0.01, le=10, description="The standard deviation of the log of its length.")
    followed_by: dict[str, _Count] = Field(default={}, description="Counts of the next class.")
    touching: dict[str, _Count] = Field(default={}, description="Those without a gap.")


class Policy(Strict, frozen=True):
    """How evidence becomes records. The defaults are for posteriors that nothing is known of, and delete nothing."""

    decoder: Literal["detections", "durations", "viterbi"] = "viterbi"
    fusion: Fusion = "lbsa"
    mean_seconds: _Width = 0.0
    median_seconds: _Width = 0.0
    # viterbi: a step's chance of staying, entering an activity, leaving it, and crossing to another.
    transitions: tuple[_Chance, _Chance, _Chance, _Chance] = (0.9, 0.1, 0.1, 0.05)
    # durations: how much the posteriors count against the habits.
    evidence: Number = Field(default=1.0, gt=0, le=1000)
    # detections: how much the usual order of the classes counts.
    order: Number = Field(default=0.75, ge=0, le=10)
    habits: dict[str, ClassPrior] = Field(default={})
    # Beyond the centres of a run's first and last steps. None: half a step, so that runs touch.
    padding: _Width | None = None
    merge_gap: _Seconds = 0.0
    edges: Literal["keep", "snap", "refine"] = "keep"
    snap_seconds: _Width = 15.0
    # A longer dropout ends a record.
    max_dropout: _Seconds = 1.0
    min_duration: _Seconds = 0.0
    top_k: int = Field(default=0, ge=0)
    min_confidence: Share = 0.0

    def changed(self, /, **changes: Any) -> "Policy":
        return parse(Policy, dict(self) | changes) if changes else self


def _chances(given: Any) -> FloatArray:
    steps, classes = (values := as_features(given)).shape
    if steps > MAX_ROWS or steps * classes**2 > _MOST_WORK:
        raise ValueError(f"{steps:,} steps of {classes} classes are over the limit; split the recording")
    if len(wrong := np.flatnonzero((values.min(axis=1) < 0) | (abs(values.sum(axis=1) - 1) > 0.03))):
        fix = "apply softmax, and give [steps, classes]"
        raise ValueError(f"step {wrong[0]} is not a set of chances that sum to 1; {fix}")
    return values


_Chances = Annotated[Any, PlainValidator(_chances, list[list[float]]), PlainSerializer(np.ndarray.tolist)]


class Scale(Strict):
    """One classifier's posteriors."""

    values: _Chances = Field(description="[steps, classes]")
    hop: Number = Field(default=1.0, ge=1e-3, le=1e4, description="Seconds from one step to the next.")
    window: Number | None = Field(None, gt=0, le=1e5, description="Seconds that a step covers. Default: the hop.")
    offset: _Seconds | None = Field(None, description="Time of the first step's centre. Default: half the window.")

    @property
    def seconds(self) -> float:
        return self.window or self.hop

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid(1 / self.hop, self.seconds / 2 if self.offset is None else self.offset)


def _class_names(given: list[str]) -> list[str]:
    names = [BACKGROUND if name.strip() and is_background(clean(name)) else clean(name) for name in given]
    if len(set(names)) < len(names) or not all(names) or not set(names) - {BACKGROUND}:
        raise ValueError("give each column its own name, and at least one besides the background")
    return names


Classes = Annotated[list[str], Field(max_length=MAX_CLASSES), AfterValidator(_class_names)]


class Records(Strict):
    preset: Preset = Field(default="fitted", description="`source` keeps three records, of three minutes or more.")
    policy: dict[str, JsonValue] = Field(default={}, description="Changes to the preset, such as `min_duration`.")
    min_confidence: Share | None = Field(default=None, description="Default: the policy's.")
    posteriors: list[Scale] | None = Field(
        None, min_length=1, max_length=MAX_SCALES, description="Decode these in place of the model's own evidence."
    )
    classes: Classes | None = Field(None, description="The posteriors' columns. Default: background, then the model's.")

    @model_validator(mode="after")
    def _fits(self) -> Self:
        Policy().changed(**self.policy)
        if self.classes and not self.posteriors:
            raise ValueError("classes names the columns of posteriors; give those too")
        if self.posteriors and len({scale.seconds for scale in self.posteriors}) < len(self.posteriors):
            raise ValueError("two sets of posteriors have the same window; give each its own")
        return self


class Record(BaseModel):
    start: float
    end: float
    label: str
    confidence: float = Field(description="Of detections, the chance of being right; else the class's mean posterior.")


class Timeline(BaseModel):
    model: str | None = Field(description="Identifies the model that answered.")
    records: list[Record] = Field(description="In order of time.")
    dropouts: list[Interval] = Field(description="Where the sensor gave nothing.")
    duration: float
