"""What a model says about itself: how its features are made, and what training measured."""

from operator import not_
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from plr.core.errors import quoted
from plr.core.grid import GridRule, TimeGrid


class VideoFeatureSpec(BaseModel, frozen=True, extra="forbid"):
    """How features are made from a video."""

    # These three are null where there is no encoder. The last is the SHA-256 of its ONNX graph.
    encoder: str | None
    size: int | None = Field(ge=8, le=2048, description="Pixels a side of the pictures that the encoder gets.")
    rate: float = Field(gt=0, le=240)
    graph: str | None = Field(pattern="^[0-9a-f]{64}$")
    # The version of the motion features, which rises with any change to them. At 0 there are none, and the encoder
    # sees the whole frame of every row.
    motion: Literal[0, 1] = Field(default=0, exclude_if=not_)
    rows_a_picture: int = Field(default=1, ge=1, le=240, exclude_if=lambda rows: rows == 1)

    @model_validator(mode="after")
    def _sees_something(self) -> Self:
        if len({part is None for part in (self.encoder, self.size, self.graph)}) > 1 or not (self.motion or self.graph):
            raise ValueError("give encoder, size and graph together, or motion alone")
        return self

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid.at(self.rate)

    @property
    def families(self) -> dict[str, slice]:
        """The columns of each kind of feature."""
        own = {"motion": slice(0, 81), "scene": slice(81, 133)} if self.motion else {}
        return own | ({"appearance": slice(133 * self.motion, None)} if self.encoder else {})

    def __str__(self) -> str:
        parts = ["motion"] * self.motion + ([f"{self.encoder} at {self.size} pixels"] if self.encoder else [])
        return f"{' and '.join(parts)}, at {self.rate:g} rows a second"


class SignalFeatureSpec(BaseModel, frozen=True, extra="forbid"):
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
        names = f" ({', '.join(self.names)})" if self.names else ""
        return f"{self.channels} channels{names} at {self.sample_rate:g} samples and {self.rate:g} rows a second"


class Animal(BaseModel, frozen=True, extra="forbid"):
    name: str = Field(description="Empty where a file has one animal and does not name it.")
    points: tuple[str, ...] = Field(min_length=1, max_length=1024)


class PoseFeatureSpec(BaseModel, frozen=True, extra="forbid"):
    """How features are made from a pose table."""

    # Rises with any change to the features, which a model of an earlier one could not read.
    version: Literal[1] = 1
    rate: float = Field(gt=0, le=10_000, description="Rows a second, and the frame rate of a file that is given none.")
    animals: tuple[Animal, ...] = Field(min_length=1, max_length=32)

    @property
    def grid(self) -> TimeGrid:
        return TimeGrid.at(self.rate)

    def __str__(self) -> str:
        points = dict.fromkeys(point for animal in self.animals for point in animal.points)
        animals = "one animal" if len(self.animals) == 1 else f"{len(self.animals)} animals"
        return f"the points {quoted(points, 8)} of {animals}, at {self.rate:g} frames a second"


# How plr makes features of a recording that is not features yet.
FeatureSpec = VideoFeatureSpec | SignalFeatureSpec | PoseFeatureSpec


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


class RecordReport(BaseModel):
    micro_f1: float = Field(description="Of the records, with the policy that was fitted on the same recordings.")
    matched_iou: float


class Report(BaseModel):
    """What training measured on labelled videos, with networks that had not trained on them."""

    videos: int
    segments: int
    moves_edges: bool = Field(description="False if the model's evidence proved worthless, and untrained cues serve.")
    edges: list[EdgeReport]
    confidence: ConfidenceReport | None = Field(description="Null if there was nothing to calibrate it on.")
    # A bundle's checksum covers every field that it was stored with.
    int8: dict[str, Any] | None = Field(default=None, description="What int8 cost, if an earlier plr measured it.")
    records: RecordReport | None = Field(default=None, description="Null with nothing held out.")
    families: dict[str, float] = Field(
        default={}, exclude_if=not_, description="The weight, from 0 to 1, that each family of a video's features got."
    )
    label_error: float = Field(
        default=0, exclude_if=not_, description="If the labels were rough: how far off they still are, in lengths."
    )
    mirrors: bool = Field(default=False, exclude_if=not_, description="Whether it also learnt from mirrored videos.")


class ModelInfo(BaseModel, validate_by_name=True, serialize_by_alias=True):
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
    video_spec: VideoFeatureSpec | None = Field(alias="extraction", description="Set if the model takes videos.")
    signal_spec: SignalFeatureSpec | None = Field(alias="sensing", description="Set if the model takes sensor signals.")
    pose_spec: PoseFeatureSpec | None = Field(default=None, alias="poses", description="Set if it takes pose tables.")
    columns: tuple[str, ...] = Field(description="The features' names, if the model learnt from tables with a header.")
    grid_rule: GridRule | None = Field(description="Set if each video's frame rate or duration gives its time grid.")
    report: Report | None
