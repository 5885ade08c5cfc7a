"""What a bundle says about its model."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from plr.core.arrays import FloatArray
from plr.core.grid import TimeGrid
from plr.schemas import Report

FORMAT_VERSION = 1
# A longer video goes through the networks in overlapping chunks.
CHUNK_ROWS = 8192

Graph = Literal["encoder", "detector", "refiner"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Windowing(_Stored):
    """The detector answers for the spans that start in `rows` rows at a time, and also sees those around them."""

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

    def __call__(self, support: FloatArray) -> FloatArray:
        return (1 + np.tanh(((support * self.weights).sum(axis=1) + self.bias) / 2)) / 2


class Calibration(_Stored):
    # Scales the edge log-likelihood. 0 moves nothing.
    trust: float = Field(ge=0)
    std_scale: PositiveFloat
    refined: Logistic
    # Takes the logit of the detector's score after the refiner's support.
    detected: Logistic
    min_confidence: float = Field(ge=0, le=1)


class ModelSpec(_Stored):
    """All that the pipeline needs besides the networks."""

    detector: str
    method: str
    classes: tuple[str, ...] = Field(min_length=1)
    width: PositiveInt
    grid: TimeGrid
    resize_rows: PositiveInt | None
    # How many rows to either side a row of the latent depends on. None: on its place in the whole video.
    encoder_reach: PositiveInt | None = None
    decoding: Decoding
    synthesis: Synthesis
    calibration: Calibration
    report: Report | None = None
    training_ids: tuple[str, ...]
    unlabelled_ids: tuple[str, ...] = ()


class Manifest(ModelSpec):
    format_version: PositiveInt
    # The SHA-256 of each graph.
    graphs: dict[Graph, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = Field(min_length=3)

    # The SHA-256 of all the other fields.
    checksum: str

    def file_name(self, graph: Graph) -> str:
        # Named by content, so a new model's graphs can be put beside an old one's before the switch.
        return f"{graph}-{self.graphs[graph][:12]}.onnx"
