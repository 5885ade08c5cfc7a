"""The routes that run a task while the caller waits."""

from fastapi import APIRouter, Request, Response

from plr.core.errors import InputError
from plr.engine.model import Model
from plr.inputs.kinds import KINDS, ArrayRecording
from plr.schemas.base import parse
from plr.schemas.inputs import InputOptions, refuse_grid_alone
from plr.schemas.models import ModelInfo
from plr.schemas.records import Timeline
from plr.schemas.replies import Reply
from plr.schemas.tasks import DEFAULT_TOLERANCE, DetectRequest, RecordsRequest, RefineRequest, Source
from plr.server.bodies import Body, json_or_multipart
from plr.server.openapi import example_candidate, task_body
from plr.server.services import CurrentModel, Served, Services
from plr.tasks import Given, run

_Request = RefineRequest | DetectRequest | RecordsRequest


def _recording(fields: Source, body: Body, served: Services, model: Model) -> Given:
    options = InputOptions.of(fields)
    given = [kind(body.files[kind.part], options) for kind in KINDS if kind.part in body.files]
    given += [ArrayRecording(fields.features, options)] * (fields.features is not None)
    if len(given) + (fields.features_id is not None) > 1:
        raise InputError("give exactly one of features, features_id and a file")
    if fields.features_id is not None:
        return served.store.recordings.opened(fields.features_id, model, fields)
    refuse_grid_alone(fields, recording := given[0] if given else None)
    return recording


async def _answer(schema: type[_Request], request: Request, served: Services, model: Model) -> Response:
    def answer() -> Reply | Timeline:
        task = parse(schema, body.json)
        return run(task, _recording(task, body, served, model), model)

    body = await json_or_multipart(request, served.settings, [kind.part for kind in KINDS])
    return await served.reply(answer)


def task_router(info: ModelInfo, example_label: str | None) -> APIRouter:
    """Its examples fit the model."""
    router = APIRouter()
    rough = {"candidates": [example_candidate(info, example_label)], "tolerance": DEFAULT_TOLERANCE}

    @router.post("/refine", response_model=Reply, openapi_extra=task_body(RefineRequest, rough, info))
    async def refine(request: Request, served: Served, model: CurrentModel) -> Response:
        """Tighten rough intervals. One segment comes back for each candidate, in order."""
        return await _answer(RefineRequest, request, served, model)

    @router.post("/detect", response_model=Reply, openapi_extra=task_body(DetectRequest, {}, info))
    async def detect(request: Request, served: Served, model: CurrentModel) -> Response:
        """Label a video from scratch. The most confident segment comes first."""
        return await _answer(DetectRequest, request, served, model)

    @router.post("/records", response_model=Timeline, openapi_extra=task_body(RecordsRequest, {}, info))
    async def records(request: Request, served: Served, model: CurrentModel) -> Response:
        """One timeline without overlaps, from the model or from your own posteriors."""
        return await _answer(RecordsRequest, request, served, model)

    return router
