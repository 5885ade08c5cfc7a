"""Requests and replies of batch jobs."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, JsonValue, model_validator
from pydantic.json_schema import SkipJsonSchema

from plr.core.annotations import TrainedOn
from plr.core.errors import quoted
from plr.schemas.base import Identifier
from plr.schemas.records import Record, RecordOptions
from plr.schemas.replies import Interval, RefinedSegment
from plr.schemas.tasks import Candidates, DetectOptions, GridFields, MoveOptions

MAX_ITEMS = 100_000

JobState = Literal["queued", "running", "done", "cancelled"]


class JobOptions(MoveOptions, DetectOptions, GridFields):
    """Given for a job, they hold for each item that does not give its own."""

    records: RecordOptions | None = Field(None, description="With these, even none, the result is one timeline.")


class StudioTask(BaseModel, frozen=True):
    """A Label Studio task, with what its project's config says about it."""

    project: int
    id: int
    media: str
    name: str
    fps: float
    control: str
    target: str
    # What a region holds for each class.
    labels: dict[str, str]


class JobItem(JobOptions):
    id: Identifier = Field(description="Names the video in the results. Unique in a job.")
    features_id: str | None = Field(None, max_length=100, description="Only records from posteriors can go without.")
    candidates: Candidates | None = Field(None, description="Without them, the video is labelled from scratch.")
    notes: JsonValue = Field(None, description="Returned as given.")
    # Only the backend sets this. The video then comes from the task, and the result goes to it.
    task: SkipJsonSchema[StudioTask | None] = None

    @model_validator(mode="after")
    def _has_input(self) -> Self:
        if self.features_id is None and not (self.records and self.records.posteriors):
            raise ValueError("features_id is missing; give the id that POST /features returned")
        return self


class JobRequest(JobOptions):
    items: Annotated[list[JobItem], Field(min_length=1, max_length=MAX_ITEMS, fail_fast=True)]

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if twice := [name for name, count in Counter(str(item.id) for item in self.items).items() if count > 1]:
            raise ValueError(f"several items have the id {quoted(twice)}; give each its own")
        if self.records and self.records.posteriors:
            raise ValueError("posteriors are of one recording; give them in its item's records")
        if any((item.records or self.records) and item.candidates is not None for item in self.items):
            raise ValueError("records are made from scratch; leave out either candidates or records")
        return self

    def settled_items(self) -> Iterator[JobItem]:
        shared = {name: value for name, value in self if name in self.model_fields_set - {"items"}}
        for item in self.items:
            yield item.model_copy(update={k: v for k, v in shared.items() if k not in item.model_fields_set})


class JobStatus(BaseModel):
    id: str
    state: JobState
    model: str = Field(description="The model that labels every video of the job.")
    created: datetime
    total: int
    succeeded: int
    failed: int

    @property
    def unfinished(self) -> bool:
        return self.state in ("queued", "running")


class JobList(BaseModel):
    jobs: list[JobStatus]


class JobResult(BaseModel):
    """Has `model` with `segments` or `records`, or `error`."""

    id: Identifier
    model: str | None = None
    segments: list[RefinedSegment] | None = None
    records: list[Record] | None = None
    dropouts: list[Interval] | None = None
    duration: float | None = Field(default=None, description="Where the video's features end.")
    video: str | None = Field(default=None, description="The item's `features_id`, if that is a stored video.")
    error: str | None = None
    trained_on: TrainedOn | None = Field(default=None, description="Set if the model trained on a video with this id.")
    notes: JsonValue = None

    def as_line(self) -> bytes:
        return self.model_dump_json(exclude={name for name, value in self if value is None}).encode()
