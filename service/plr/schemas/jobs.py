"""Requests and replies of batch jobs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, Field, JsonValue, model_validator
from pydantic.json_schema import SkipJsonSchema

from plr.core.annotations import TrainedOn
from plr.core.errors import InputError, errors_about, quoted
from plr.schemas.base import Identifier, Interval, parse
from plr.schemas.inputs import GridOptions, refuse_grid_alone
from plr.schemas.records import Record, Records
from plr.schemas.tasks import Candidates, Detect, Refine, RefinedSegment, RefineOptions, Task
from plr.schemas.tolerance import Tolerance

MAX_ITEMS = 100_000

JobState = Literal["queued", "running", "done", "cancelled"]


class TaskOptions(RefineOptions, Detect):
    """The options of all tasks. Each video's task takes those that are its own."""

    records: Records | None = Field(None, description="With these, even none, the result is one timeline.")

    def task_for(self, candidates: Sequence[Any] | None) -> Task:
        kind = kind_of_task(self.records, candidates)
        fields = {name: value for name, value in self if name in kind.model_fields}
        if self.records:
            return self.records.model_copy(update={k: v for k, v in fields.items() if getattr(self.records, k) is None})
        return parse(kind, fields if candidates is None else fields | {"candidates": candidates})

    def refuse_unused(self, kinds: Iterable[type[Task]]) -> None:
        """`kinds` are those of the tasks that these options are for."""
        used = {name for kind in kinds for name in kind.model_fields} | {"records"}
        for name in TaskOptions.model_fields:
            if name in self.model_fields_set and name not in used and getattr(self, name) is not None:
                users = " or ".join(kind.__name__.lower() for kind in get_args(Task) if name in kind.model_fields)
                raise InputError(f"{name} would have no effect, as it is for {users}; leave it out")


def kind_of_task(records: Records | None, candidates: object) -> type[Task]:
    if records and candidates is not None:
        raise InputError("records are made from scratch; leave out either candidates or records")
    return Records if records else Detect if candidates is None else Refine


class JobOptions(TaskOptions, GridOptions):
    """Given for a job, they hold for each item that does not give its own."""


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

    def settled(self, shared: JobOptions) -> Self:
        """With the job's options, where it does not give its own."""
        lacking = shared.model_fields_set - self.model_fields_set - {"items"}
        return self.model_copy(update={name: getattr(shared, name) for name in lacking})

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
        kinds = []
        for item in self.items:
            with errors_about(f"item {quoted([str(item.id)])}"):
                owner = item if "records" in item.model_fields_set else self
                kinds.append(kind_of_task(owner.records, item.candidates))
                item.refuse_unused(kinds[-1:])
                refuse_grid_alone(item, item.features_id)
                floors = item.min_confidence, owner.min_confidence
                if owner.records and owner.records.min_confidence is not None and floors != (None, None):
                    raise InputError("min_confidence would have no effect beside that of records; give one of them")
        self.refuse_unused(set(kinds))
        refuse_grid_alone(self, next((item.features_id for item in self.items if item.features_id is not None), None))
        return self


class JobStatus(BaseModel):
    id: str
    state: JobState
    model: str | None = Field(description="The model that labels every video of the job, if there is one.")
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
    """Has `segments`, `records` or `error`."""

    id: Identifier
    model: str | None = None
    segments: list[RefinedSegment] | None = None
    records: list[Record] | None = None
    tolerance: Tolerance | None = None
    dropouts: list[Interval] | None = None
    unmoved: str | None = None
    duration: float | None = Field(default=None, description="Where the video's features end.")
    video: str | None = Field(default=None, description="The item's `features_id`, if that is a stored video.")
    error: str | None = None
    trained_on: TrainedOn | None = Field(default=None, description="Set if the model trained on a video with this id.")
    notes: JsonValue = None
