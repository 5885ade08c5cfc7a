"""What a bundle says about its model."""

from operator import not_
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from plr.core.arrays import FloatArray
from plr.core.grid import GridRule, TimeGrid
from plr.schemas.models import PoseFeatureSpec, Report, SignalFeatureSpec, VideoFeatureSpec
from plr.schemas.records import Policy
from plr.settings import Precision

# Version 2 adds `columns`, `grid_rule` and the `edges` graph, and `upgrade.py` runs version 1.
FORMAT_VERSION = 2
# A longer video goes through the networks in overlapping chunks.
CHUNK_ROWS = 8192

Part = Literal["encoder", "detector", "refiner", "edges"]
# The paper's refiner has no edge model.
PARTS: tuple[Part, ...] = ("encoder", "detector", "refiner")


def graph_name(part: Part, form: Precision | Literal["winograd"]) -> str:
    """A bundle has each part in plain float32, and a wide encoder and detector in the other forms too."""
    return part if form == "float32" else f"{part}-{form}"


class _Stored(BaseModel):
    # A field with an alias is stored under that.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True
    )


class Windowing(_Stored):
    """The detector answers for the anchors in `rows` rows at a time, and also sees those around them."""

    rows: PositiveInt
    before: NonNegativeInt
    after: NonNegativeInt


class Decoding(_Stored):
    """How the detector's dense output becomes a list."""

    min_score: PositiveFloat = 0.001
    min_rows: PositiveFloat = 0.05
    nms_sigma: PositiveFloat = 0.5
    nms_per_class: bool = True
    # Detections kept for each 2,304 rows, or part of them.
    keep: PositiveInt = 200
    vote_tiou: float | None = Field(default=None, gt=0, lt=1)
    # The detector gives one score a span, and leaves its class to the refiner.
    classless: bool = False
    # None: the whole video at once.
    windowing: Windowing | None = None


class Classifiers(_Stored):
    """Window classifiers in place of a detector. Every `hop` seconds, each reads a window of its scale."""

    scales: tuple[PositiveFloat, ...] = Field(min_length=1)
    hop: PositiveFloat

    def samples(self, signal_spec: SignalFeatureSpec) -> tuple[list[int], int]:
        """-> the length of each window, and the hop"""
        *lengths, hop = (max(round(seconds * signal_spec.sample_rate), 1) for seconds in (*self.scales, self.hop))
        return lengths, hop


class Synthesis(_Stored):
    """The random draws that the refiner graph takes."""

    votes: PositiveInt
    jitter: float = Field(ge=0)
    noise: float = Field(ge=0)
    noise_shape: tuple[PositiveInt, PositiveInt]


class Logistic(_Stored):
    """Turns logits in a segment's favour into the chance that it is right."""

    weights: tuple[float, ...]
    bias: float

    def __call__(self, confidence_logits: FloatArray) -> FloatArray:
        return (1 + np.tanh(((confidence_logits * self.weights).sum(axis=1) + self.bias) / 2)) / 2


class Calibration(_Stored):
    # Scales the edge log-likelihood. At 0, untrained cues take its place.
    evidence_scale: float = Field(ge=0, alias="trust")
    # For each edge of held-out exact labels, what that log-likelihood gained from an error and from a habit.
    misfit: tuple[float, float] | None = Field(default=None, exclude_if=not_)
    std_scale: PositiveFloat
    refined: Logistic
    # Takes the logit of the detector's score after the refiner's support.
    detected: Logistic
    # Takes the logit of that chance, and of the detection's share of all timelines. None where classes overlap.
    in_context: Logistic | None = Field(default=None, exclude_if=not_)
    min_confidence: float = Field(ge=0, le=1)


class ModelSpec(_Stored):
    """All that the pipeline needs besides the networks."""

    detector: str
    method: str
    classes: tuple[str, ...] = Field(min_length=1)
    width: PositiveInt
    grid: TimeGrid
    # With it, the bundle has a `frames` graph.
    video_spec: VideoFeatureSpec | None = Field(default=None, alias="extraction")
    signal_spec: SignalFeatureSpec | None = Field(default=None, alias="sensing")
    pose_spec: PoseFeatureSpec | None = Field(default=None, alias="poses", exclude_if=not_)
    columns: tuple[str, ...] = Field(default=(), exclude_if=not_)
    grid_rule: GridRule | None = Field(default=None, exclude_if=not_)
    classifiers: Classifiers | None = None
    resize_rows: PositiveInt | None
    # How many rows to either side a row of the latent depends on. None: on its place in the whole video.
    encoder_reach: PositiveInt | None = None
    decoding: Decoding
    synthesis: Synthesis
    calibration: Calibration
    policy: Policy = Policy(decoder="detections")
    report: Report | None = None
    training_ids: tuple[str, ...]
    unlabelled_ids: tuple[str, ...] = ()

    @property
    def unseen_s(self) -> float:
        """A video, a signal or poses may go on for this long after its last row, as rows are whole."""
        return 0.5 / self.grid.rate if self.video_spec or self.signal_spec or self.pose_spec else 0.0


class Manifest(ModelSpec):
    format_version: PositiveInt
    # The SHA-256 of each graph.
    graphs: dict[Annotated[str, Field(pattern="^[a-z0-9-]+$")], Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]
    # The SHA-256 of all the other fields.
    checksum: str

    @field_validator("graphs")
    @classmethod
    def _has_every_part(cls, graphs: dict[str, str]) -> dict[str, str]:
        if not graphs.keys() >= set(PARTS):
            raise ValueError(f"it must name the {', '.join(PARTS)}")
        return graphs

    def file_name(self, graph: str) -> str:
        # Named by content, so a new model's graphs can be put beside an old one's before the switch.
        return f"{graph}-{self.graphs[graph][:12]}.onnx"
