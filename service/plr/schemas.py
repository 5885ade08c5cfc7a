"""Requests and replies, shared by HTTP, the client and the Python API. Times are in seconds."""

import codecs
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
    ValidationError,
    model_validator,
)

from plr.core.errors import InputError
from plr.core.grid import TimeGrid
from plr.core.names import clean

MAX_CANDIDATES = 10_000
DEFAULT_TOLERANCE = 0.1

M = TypeVar("M", bound=BaseModel)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean)]
Share = Annotated[Number, Field(ge=0, le=1)]
Identifier = Annotated[StrictInt | StrictStr, BeforeValidator(lambda v: v.item() if isinstance(v, np.generic) else v)]
_Row = Annotated[list[float], Field(fail_fast=True)]


class Strict(BaseModel):
    # A misspelt field must not pass for a default.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Candidate(Strict):
    """A rough interval."""

    id: Identifier | None = Field(None, description="Returned as given.")
    start: Number
    end: Number
    label: Annotated[str | None, AfterValidator(lambda name: clean(name or "") or None)] = Field(
        None, description="One of the model's classes. Kept if given, predicted if not."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_tuple(cls, value: Any) -> Any:
        if isinstance(value, tuple | list | np.ndarray) and len(value) in (2, 3):
            return dict(zip(("start", "end", "label"), value, strict=False))
        return value


class GridFields(Strict):
    rate: Number | None = Field(None, description="Feature rows a second. Default: the model's.")
    offset: Number | None = Field(
        None, description="Time of the first row's centre. Default: 0.5 / rate if rate is given."
    )


class _Weighted(Strict):
    progress: Share = Field(0.0, description="Epoch / last epoch, for `weight`. 0 favours reliable labels.")


Candidates = Annotated[list[Candidate], Field(max_length=MAX_CANDIDATES)]


class MoveOptions(_Weighted):
    tolerance: Share = Field(
        DEFAULT_TOLERANCE,
        description="Expected standard deviation of each edge's error, as a share of the length. 0 moves nothing.",
    )
    max_shift: Number | None = Field(None, ge=0, description="Cap on how far an edge moves, in seconds.")


class RefineOptions(MoveOptions):
    candidates: Candidates


class DetectOptions(_Weighted):
    min_confidence: Share | None = Field(None, description="Default: the model's. 0 keeps everything.")


class FeatureFields(GridFields):
    features: list[_Row] | None = Field(None, description="[rows, width]", fail_fast=True)
    features_id: str | None = Field(None, description="From POST /features; replaces `features`.")

    def options(self) -> dict[str, Any]:
        """A request's fields besides those that describe the features."""
        return {name: value for name, value in self if name not in FeatureFields.model_fields}


class RefineRequest(RefineOptions, FeatureFields):
    pass


class DetectRequest(DetectOptions, FeatureFields):
    pass


class Interval(BaseModel):
    start: float
    end: float


class RefinedSegment(BaseModel):
    id: Identifier | None
    start: float
    end: float
    label: str
    predicted_label: str = Field(description="The class that the model finds likeliest.")
    confidence: float = Field(description="The chance that the class is right and the tIoU is 0.5 or more.")
    mie: float = Field(description="Mean entropy of the votes over the classes and the background, 0 to 1.")
    weight: float = Field(description="exp((2 * progress - 1) * mie), a loss multiplier.")
    start_std: float
    end_std: float
    original: Interval


class Reply(BaseModel):
    model: str = Field(description="Identifies the model that answered.")
    segments: list[RefinedSegment]
    dropouts: list[Interval] = Field(
        default=[], exclude_if=lambda listed: not listed, description="Where a sensor gave nothing, if it ever did."
    )


class StoredFeatures(BaseModel):
    features_id: str
    rows: int
    width: int
    rate: float
    offset: float


class StoredVideo(BaseModel):
    features_id: str = Field(description="Stands for the video's features, which are extracted when first needed.")
    seconds: float


class Extraction(BaseModel, frozen=True, extra="forbid"):
    """How features are made from a video."""

    encoder: str
    size: int = Field(ge=8, le=2048, description="Pixels a side of the frames that the encoder gets.")
    rate: float = Field(gt=0, le=240)
    # The SHA-256 of the encoder's ONNX graph.
    graph: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid.at(self.rate)

    def __str__(self) -> str:
        return f"{self.encoder} at {self.size} pixels and {self.rate:g} rows a second"


class Sensing(BaseModel, frozen=True, extra="forbid"):
    """How features are made from a sensor's signal."""

    channels: int = Field(ge=1, le=1024)
    names: tuple[str, ...] = Field(default=(), description="The channels' columns, if the model learnt from tables.")
    rate: float = Field(gt=0, le=1000, description="Rows a second.")
    samples: int = Field(ge=1, le=100_000, description="Samples a row.")
    keeps_samples: bool = Field(default=False, description="Whether rows hold their samples, for window classifiers.")

    @property
    def sample_rate(self) -> float:
        return self.rate * self.samples

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid.at(self.rate)

    def __str__(self) -> str:
        return f"{self.channels} channels at {self.sample_rate:g} samples a second"


class Change(BaseModel):
    tiou_before: float
    tiou_after: float
    better: float = Field(description="Share of the segments whose tIoU rose by more than 0.01.")
    worse: float = Field(description="Share of the segments whose tIoU fell by more than 0.01.")


class EdgeReport(Change):
    error: float = Field(description="Gaussian error put on each edge, as a share of the length.")


class ConfidenceReport(BaseModel):
    videos: int
    calibration_error: float = Field(description="Expected calibration error on the detector's output.")
    calibration_error_kept: float | None = Field(description="The same on those above the default threshold.")
    auroc: float | None = Field(description="How well confidence tells right candidates from wrong ones.")
    detection_f1: float = Field(description="F1 of the detections at the best threshold.")


class Int8Report(BaseModel):
    segments: int
    map_loss: float = Field(description="Average mAP in float32 less that in int8, in points.")
    tiou_loss: float = Field(description="The same for the mean tIoU of refined segments.")
    passed: bool = Field(description="Whether int8 is the default on CPUs that are faster with it.")


class RecordReport(BaseModel):
    micro_f1: float = Field(description="Of the records, with the policy that was fitted on the same recordings.")
    matched_iou: float


class Report(BaseModel):
    """What training measured on labelled videos, with networks that had not trained on them."""

    videos: int
    segments: int
    moves_edges: bool = Field(description="False if the evidence proved worthless, so refining moves nothing.")
    edges: list[EdgeReport]
    confidence: ConfidenceReport | None = Field(description="Null if there was nothing to calibrate it on.")
    int8: Int8Report | None = Field(default=None, description="Null for a narrow model, or with nothing held out.")
    records: RecordReport | None = Field(default=None, description="Null with nothing held out.")


class ModelInfo(BaseModel):
    model: str
    format_version: int
    detector: str
    method: str
    classes: list[str]
    width: int
    rate: float
    offset: float
    min_confidence: float
    device: str
    precision: str
    extraction: Extraction | None = Field(description="Set if the model takes videos.")
    sensing: Sensing | None = Field(description="Set if the model takes sensor signals.")
    report: Report | None


class Problem(BaseModel):
    detail: str = Field(description="The cause and the fix.")


_PLAINER = {
    "extra_forbidden": "there is no such field; check its spelling, or leave it out",
    "finite_number": "give a finite number, not NaN or infinity",
}


def describe(faults: Iterable[Mapping[str, Any]]) -> str:
    """pydantic's first few faults on one line, each behind the path of its field."""
    lines = []
    for fault in list(faults)[:3]:
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p[:80]}" for p in fault["loc"]).lstrip(".")
        message = _PLAINER.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        if fault["loc"][:1] == ("features",) and fault["type"] in ("list_type", "float_type"):
            message += "; give a 2-dimensional array of finite numbers, [rows, width]"
        lines.append(f"{path}: {message}" if path else message)
    return "; ".join(lines)


def parse(schema: type[M], data: Any) -> M:
    """Validate JSON bytes or Python values, raising `InputError`."""
    try:
        if isinstance(data, bytes):
            return schema.model_validate_json(data.removeprefix(codecs.BOM_UTF8))
        return schema.model_validate(data)
    except ValidationError as error:
        raise InputError(describe(error.errors(include_url=False, include_input=False))) from None


def as_json(model: BaseModel, *, exclude_unset: bool = False) -> bytes:
    """As it is kept in a file, for `parse` to read back."""
    return f"{model.model_dump_json(indent=2, exclude_unset=exclude_unset)}\n".encode()
