"""What a caller asks for."""

from typing import Annotated, Any

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    model_validator,
)

from plr.core.names import clean
from plr.schemas.base import Identifier, Number, Share, Strict

MAX_CANDIDATES = 10_000
DEFAULT_TOLERANCE = 0.1
_Row = Annotated[list[float], Field(fail_fast=True)]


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
