"""What a caller gets back."""

from pydantic import (
    BaseModel,
    Field,
)

from plr.schemas.base import Identifier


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


class Problem(BaseModel):
    detail: str = Field(description="The cause and the fix.")
