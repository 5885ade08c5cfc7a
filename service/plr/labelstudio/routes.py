"""The routes that Label Studio calls on an ML backend. It gives /setup 3 s, /predict 100 s and a webhook 1 s.

Their bodies hold tokens, so none is ever logged.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, BackgroundTasks, Query, Request, Response
from pydantic import AliasPath, BaseModel, BeforeValidator, Field

from plr.core.errors import InputError, PlrError, quoted
from plr.engine.model import Model
from plr.inputs.recording import ModelInput
from plr.labelstudio.client import LabelStudio
from plr.labelstudio.config import SNAP_MARK, Config, ready_config
from plr.labelstudio.predictions import Result, pre_labels, region_to_snap, snap, without_marks
from plr.schemas.base import parse
from plr.schemas.jobs import MAX_ITEMS, JobRequest, StudioTask
from plr.schemas.records import Records
from plr.server.bodies import json_body
from plr.server.guard import WEBHOOK_HEADER, webhook_key
from plr.server.services import CurrentModel, Served, Services
from plr.settings import Settings
from plr.tasks import run

log = logging.getLogger(__name__)
router = APIRouter()
_warn_once = lru_cache(maxsize=256)(log.warning)
# By project and id. Opening a task calls twice at once, and each answer would be kept.
_answering: set[tuple[int, int]] = set()

# More tasks than this go through the queue, even if their features are there.
_AT_ONCE = 8
# How long a snap waits for a video's features. A late reply would overwrite what the person has done meanwhile.
_PATIENCE_SECONDS = 5
# Tasks whose job has ended get one more in this time, and no third.
_RETRY_SECONDS = 600

# Sent as the id, a dot and the time of its creation.
_ProjectId = Annotated[int, BeforeValidator(lambda value: str(value).partition(".")[0])]


class _Results(BaseModel):
    result: list[Result] = []


class _Task(BaseModel):
    id: int
    data: dict[str, Any]
    annotations: list[_Results] = []
    drafts: list[_Results] = []


class _Setup(BaseModel):
    project: _ProjectId
    config: str = Field(alias="schema")


class _Predict(BaseModel):
    project: _ProjectId
    label_config: str
    tasks: list[_Task]
    # The regions that a person is working on.
    context: _Results | None = Field(None, validation_alias=AliasPath("params", "context"))


class _Event(BaseModel):
    action: str = ""
    project: int | None = Field(None, validation_alias=AliasPath("project", "id"))
    label_config: str = Field("", validation_alias=AliasPath("project", "label_config"))
    tasks: Any = None


class _Created(BaseModel):
    tasks: list[_Task]


def _tasks(project: int, config: str, tasks: Sequence[_Task]) -> list[StudioTask]:
    """One without a video must not hold up the others."""
    parsed, found = Config(config), []
    for task in tasks:
        try:
            found.append(parsed.task(project, task.id, task.data))
        except InputError as error:
            log.warning("Label Studio's project %d: %s", project, error)
    return found


async def _body[M: BaseModel](schema: type[M], request: Request, served: Services, model: Model) -> M:
    ModelInput.of(model.info).video_spec()
    served.settings.label_studio()
    content = await json_body(request, served.settings, "select fewer tasks, or raise PLR_MAX_JSON_MB")
    return await to_thread.run_sync(parse, schema, content)


@router.post("/setup", include_in_schema=False)
async def setup(request: Request, later: BackgroundTasks, served: Served, model: CurrentModel) -> dict[str, str]:
    fields = await _body(_Setup, request, served, model)
    if lacking := Config(fields.config).lacking(model.info.classes):
        log.warning("Project %d has no label for %s, so those get no regions.", fields.project, quoted(lacking))
    if served.settings.key:
        later.add_task(_secure_webhook, served.settings, fields.project, str(request.url_for("webhook")))
    return {"model_version": model.info.model}


@router.post("/predict", include_in_schema=False)
async def predict(request: Request, served: Served, model: CurrentModel) -> dict[str, list[dict[str, Any]]]:
    fields = await _body(_Predict, request, served, model)
    tasks = _tasks(fields.project, fields.label_config, fields.tasks)
    if fields.context:
        if SNAP_MARK not in fields.label_config:
            _warn_once("Project %d cannot snap; give it the hidden View of GET /label-config.", fields.project)
        sent = fields.context.result
        saved = [one.result for task in fields.tasks for one in (*task.annotations, *task.drafts)]
        region = region_to_snap(tasks[0], sent, saved) if tasks else None
        result = without_marks(sent, region and await _snap(tasks[0], region, sent, served, model))
        return {"results": [{"result": result, "model_version": model.info.model}]}
    # An empty prediction would block the real one, so "not yet" is said with no results at all.
    if not tasks or not _answering.isdisjoint(keys := {(task.project, task.id) for task in tasks}):
        return {"results": []}
    _answering.update(keys)
    try:
        few = len(tasks) == len(fields.tasks) <= _AT_ONCE
        if not (results := await to_thread.run_sync(_label_now, tasks, served, model) if few else []):
            await _queue(tasks, served, model)
        return {"results": results}
    finally:
        _answering.difference_update(keys)


@router.post("/webhook", include_in_schema=False)
async def webhook(request: Request, later: BackgroundTasks, served: Served, model: CurrentModel) -> dict[str, str]:
    event = await _body(_Event, request, served, model)
    if event.action == "TASKS_CREATED" and event.project is not None:
        tasks = _tasks(event.project, event.label_config, parse(_Created, {"tasks": event.tasks}).tasks)
        for first in range(0, len(tasks), MAX_ITEMS):
            later.add_task(_queue, tasks[first : first + MAX_ITEMS], served, model)
    return {"status": "ok"}


@router.get("/label-config")
def label_config(model: CurrentModel, fps: Annotated[float, Query(ge=1, le=1000)] = 30) -> Response:
    """For a Label Studio project: the model's classes, and the key that snaps."""
    return Response(ready_config(model.info.classes, fps), media_type="text/plain")


def _label_now(tasks: Sequence[StudioTask], served: Services, model: Model) -> list[dict[str, Any]]:
    """Nothing, unless the features of all are there."""
    videos = [video for task in tasks if (video := served.runner.studio.ready(task, model))]
    if len(videos) < len(tasks):
        return []
    return [
        pre_labels(task, run(Records(), video, model).records, model.info.model, seconds)
        for task, (video, seconds) in zip(tasks, videos, strict=True)
    ]


async def _queue(tasks: Sequence[StudioTask], served: Services, model: Model) -> None:
    """Unless a job for these tasks is unfinished. Its results are pushed to Label Studio."""
    items = {
        task.id: {"id": task.id, "features_id": "", "task": task, "notes": {"name": task.name, "link": task.media}}
        for task in tasks
    }
    job = {"items": list(items.values()), "records": {}}
    name = hashlib.sha256(repr((model.info.model, tasks, time.time() // _RETRY_SECONDS)).encode()).hexdigest()
    for key in (name, f"{name}/again"):
        if (await served.submit(lambda: parse(JobRequest, job), model, key)).unfinished:
            return


async def _snap(task: StudioTask, region: Result, sent: list[Result], served: Services, model: Model) -> Result | None:
    """Waits a little for the video's features."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while not (ready := await to_thread.run_sync(served.runner.studio.ready, task, model)):
        if time.monotonic() > give_up:
            return None
        await _queue([task], served, model)
        await asyncio.sleep(0.5)
    return await to_thread.run_sync(snap, task, region, sent, model, *ready)


def _secure_webhook(settings: Settings, project: int, url: str) -> None:
    # Label Studio makes the webhook only after /setup has answered.
    try:
        with LabelStudio(settings) as studio:
            for pause in (0.2, 0.5, 1, 2, 4):
                time.sleep(pause)
                if studio.secure_webhook(project, url, WEBHOOK_HEADER, webhook_key(settings.key)):
                    return
    except PlrError as error:
        log.warning("New tasks of project %d will not be pre-labelled by themselves: %s", project, error)
