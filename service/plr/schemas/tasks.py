"""What a caller can ask of a model, and gets back. Each option is declared here, once, for every interface."""

from operator import not_
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, model_validator

from plr.core.names import clean
from plr.schemas.base import Identifier, Interval, Number, Share, Strict
from plr.schemas.inputs import GridOptions, option
from plr.schemas.records import Records
from plr.schemas.tolerance import Told, Tolerance

MAX_CANDIDATES = 10_000

_Label = Annotated[str | None, AfterValidator(lambda name: clean(name or "") or None)]
_Row = Annotated[list[float], Field(fail_fast=True)]


class Candidate(Strict):
    """A rough interval."""

    id: Identifier | None = Field(None, description="Returned as given.")
    start: Number
    end: Number
    label: _Label = Field(None, description="Kept if given. A model must know it, and predicts a missing one.")

    @model_validator(mode="before")
    @classmethod
    def _from_tuple(cls, value: Any) -> Any:
        if isinstance(value, tuple | list | np.ndarray) and len(value) in (2, 3):
            return dict(zip(("start", "end", "label"), value, strict=False))
        return value


Candidates = Annotated[list[Candidate], Field(max_length=MAX_CANDIDATES, fail_fast=True)]


class _Weighted(Strict):
    progress: Share = Field(0.0, description="Epoch / last epoch, for `weight`. 0 favours reliable labels.")


class Roughness(Strict):
    tolerance: Told = option(
        "auto|X",
        "How rough the edges are: auto works it out, a number is their standard deviation as a share of the length, "
        "and 0 moves nothing. What an earlier result reported gives that result again.",
        "auto",
    )


class RefineOptions(Roughness, _Weighted):
    max_shift: Number | None = option("S", "Cap on how far an edge moves, in seconds.", ge=0)
    keep_unusable: bool = Field(False, description="No error for a candidate that cannot be judged: it is only marked.")


class Refine(RefineOptions):
    candidates: Candidates


class Detect(_Weighted):
    min_confidence: Share | None = option("X", "Default: the model's. 0 keeps everything, which mAP needs.")


Task = Refine | Detect | Records


class RefinedSegment(BaseModel):
    """The model's fields are null where there is no model, and in one that is marked `unrefined`."""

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
    model: str | None = Field(description="Identifies the model that answered, if there is one.")
    segments: list[RefinedSegment]
    tolerance: Tolerance | None = Field(None, exclude_if=not_, description="How rough the candidates were taken to be.")
    dropouts: list[Interval] = Field([], exclude_if=not_, description="Where a sensor gave nothing, if it ever did.")
    unmoved: str | None = Field(None, exclude_if=not_, description="Why refining moved no edge, if it moved none.")


class Source(GridOptions):
    """The fields of a request that give its recording."""

    features: list[_Row] | None = Field(None, description="[rows, width]", fail_fast=True)
    features_id: str | None = Field(None, description="From POST /features; replaces `features`.")


class RefineRequest(Refine, Source):
    pass


class DetectRequest(Detect, Source):
    pass


class RecordsRequest(Records, Source):
    pass
