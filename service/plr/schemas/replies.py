"""What a caller gets back."""

from operator import not_

from pydantic import BaseModel, Field

from plr.schemas.base import Identifier


class Interval(BaseModel):
    start: float
    end: float


class RefinedSegment(BaseModel):
    """The model's fields are null only in one that is marked `unrefined`."""

    id: Identifier | None
    start: float
    end: float
    label: str | None
    predicted_label: str | None = Field(None, description="The class that the model finds likeliest.")
    confidence: float | None = Field(None, description="The chance of the right class and a tIoU of 0.5 or more.")
    mie: float | None = Field(None, description="Mean entropy of the votes over the classes and background, 0 to 1.")
    weight: float | None = Field(None, description="exp((2 * progress - 1) * mie), a loss multiplier.")
    start_std: float | None = None
    end_std: float | None = None
    original: Interval
    unrefined: str | None = Field(None, exclude_if=not_, description="Why it could not be judged, if so.")


class Reply(BaseModel):
    model: str = Field(description="Identifies the model that answered.")
    segments: list[RefinedSegment]
    dropouts: list[Interval] = Field([], exclude_if=not_, description="Where a sensor gave nothing, if it ever did.")
    unmoved: str | None = Field(None, exclude_if=not_, description="Why refining moved no edge, if it moved none.")


class StoredRecording(BaseModel):
    """An array's description has its features' shape and grid, and a video's its length."""

    features_id: str = Field(description="Stands for the recording in any request or job.")
    rows: int | None = None
    width: int | None = None
    rate: float | None = None
    offset: float | None = None
    seconds: float | None = None


class Problem(BaseModel):
    detail: str = Field(description="The cause and the fix.")
