"""What a bundle says about its model."""

import hashlib
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from plr.core.grid import TimeGrid

FORMAT_VERSION = 1

Graph = Literal["encoder", "detector", "refiner"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Decoding(_Stored):
    """How the detector's dense output becomes a list."""

    min_score: PositiveFloat = 0.001
    min_rows: PositiveFloat = 0.05
    nms_sigma: PositiveFloat = 0.5
    nms_per_class: bool = True
    # Detections kept for each 2,304 rows, or part of them.
    keep: PositiveInt = 200
    vote_tiou: float | None = Field(default=None, gt=0, lt=1)
    min_confidence: float = Field(default=0.3, ge=0, le=1)


class Synthesis(_Stored):
    """The random draws that the refiner graph takes."""

    votes: PositiveInt
    jitter: float = Field(ge=0)
    noise: float = Field(ge=0)
    noise_shape: tuple[PositiveInt, PositiveInt]


class ModelSpec(_Stored):
    """All that the pipeline needs besides the networks."""

    detector: str
    refiner: str
    classes: tuple[str, ...] = Field(min_length=1)
    width: PositiveInt
    grid: TimeGrid
    resize_rows: PositiveInt | None
    decoding: Decoding
    synthesis: Synthesis
    training_ids: tuple[str, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Manifest(ModelSpec):
    format_version: PositiveInt
    # The SHA-256 of each graph.
    graphs: dict[Graph, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]] = Field(min_length=3)

    def file_name(self, graph: Graph) -> str:
        # Named by content, so a new model's graphs can be put beside an old one's before the switch.
        return f"{graph}-{self.graphs[graph][:12]}.onnx"
