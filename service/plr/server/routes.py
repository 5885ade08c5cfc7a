"""The routes of the API: tasks that run while the caller waits, stored recordings, batch jobs, and status."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from plr.core.errors import InputError, NotFoundError
from plr.engine.model import Model
from plr.inputs.kinds import KINDS, ArrayRecording, VideoRecording
from plr.inputs.recording import Recording
from plr.schemas.base import Problem, parse
from plr.schemas.inputs import InputOptions, StoredRecording, UploadOptions, refuse_grid_alone
from plr.schemas.jobs import JobList, JobRequest, JobStatus
from plr.schemas.models import ModelInfo
from plr.schemas.records import Timeline
from plr.schemas.tasks import DetectRequest, RecordsRequest, RefineRequest, Reply, Source
from plr.server.bodies import MB, Files, json_body, json_or_multipart, raw_body
from plr.server.openapi import example_candidate, file_body, job_body, task_body
from plr.server.services import CurrentModel, Served, Services
from plr.tasks import Given, run

router = APIRouter()
_Request = RefineRequest | DetectRequest | RecordsRequest


def _recording(fields: Source, files: Files, served: Services, model: Model) -> Given:
    options = InputOptions.of(fields)
    given = [kind(files[kind.part], options) for kind in KINDS if kind.part in files]
    if fields.features is not None:
        given.append(ArrayRecording(fields.features, options))
    if len(given) + (fields.features_id is not None) > 1:
        raise InputError("give exactly one of features, features_id and a file")
    if fields.features_id is not None:
        return served.store.recordings.opened(fields.features_id, model, fields)
    recording = given[0] if given else None
    refuse_grid_alone(fields, recording)
    return recording


async def _answer(schema: type[_Request], request: Request, served: Services, model: Model) -> Response:
    content, files = await json_or_multipart(request, served.settings, [kind.part for kind in KINDS])

    def answer() -> Reply | Timeline:
        task = parse(schema, content)
        return run(task, _recording(task, files, served, model), model)

    return await served.reply(answer)


def task_router(info: ModelInfo | None, example_label: str | None) -> APIRouter:
    """Its examples fit the model."""
    tasks = APIRouter()
    rough = {"candidates": [example_candidate(info, example_label)], "tolerance": "auto"}

    @tasks.post("/refine", response_model=Reply, openapi_extra=task_body(RefineRequest, rough, info))
    async def refine(request: Request, served: Served, model: CurrentModel) -> Response:
        """Tighten rough intervals. One segment comes back for each candidate, in order."""
        return await _answer(RefineRequest, request, served, model)

    @tasks.post("/detect", response_model=Reply, openapi_extra=task_body(DetectRequest, {}, info))
    async def detect(request: Request, served: Served, model: CurrentModel) -> Response:
        """Label a video from scratch. The most confident segment comes first."""
        return await _answer(DetectRequest, request, served, model)

    @tasks.post("/records", response_model=Timeline, openapi_extra=task_body(RecordsRequest, {}, info))
    async def records(request: Request, served: Served, model: CurrentModel) -> Response:
        """One timeline without overlaps, from the model or from your own posteriors."""
        return await _answer(RecordsRequest, request, served, model)

    return tasks


def _add_upload_routes(kind: type[Recording]) -> None:
    @router.post(f"/{kind.route}", response_model=StoredRecording, openapi_extra=file_body(kind))
    async def upload(
        request: Request, options: Annotated[UploadOptions, Query()], served: Served, model: CurrentModel
    ) -> Response:
        """Store a recording once, to use its `features_id` in any number of requests and jobs."""
        kind.refuse_unused(options.given())
        async with raw_body(request, served.settings) as file:
            recording = kind(file, InputOptions.of(options))
            return await served.reply(lambda: served.store.recordings.put(recording, model), exclude_none=True)

    @router.get(f"/{kind.route}/{{features_id}}", response_model_exclude_none=True)
    def describe(features_id: str, served: Served) -> StoredRecording:
        return served.store.recordings.describe(features_id, kind)


for each in KINDS:
    if each.route:
        _add_upload_routes(each)


@router.delete("/features/{features_id}", status_code=204)
def delete(features_id: str, served: Served) -> None:
    """Remove a stored recording of any kind, with its features."""
    served.store.recordings.delete(features_id)


@router.get("/videos/{features_id}/file", response_class=StreamingResponse)
def video_file(features_id: str, served: Served) -> Response:
    """As it was uploaded."""
    source = served.store.recordings.source(features_id, VideoRecording)

    def chunks() -> Iterator[bytes]:
        with source as file:
            file.seek(0)
            yield from iter(lambda: file.read(MB), b"")

    headers = {"X-Content-Type-Options": "nosniff"}
    return StreamingResponse(chunks(), headers=headers, media_type="application/octet-stream")


@router.post("/jobs", status_code=202, openapi_extra=job_body())
async def submit_job(
    request: Request,
    response: Response,
    served: Served,
    model: CurrentModel,
    idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
) -> JobStatus:
    """Label many stored videos. The job is safe once this answers. The same key gives the same job again."""

    def parsed() -> JobRequest:
        job = parse(JobRequest, content)
        if any(item.task for item in job.items):
            raise InputError("an item has a task: there is no such field; leave it out")
        if not all(item.candidates is not None or (item.records and item.records.posteriors) for item in job.items):
            model.refuse_if_missing()
        return job

    content = await json_body(request, served.settings, "split the job, or raise PLR_MAX_JSON_MB")
    status = await served.submit(parsed, model, idempotency_key or None)
    response.headers["Location"] = f"/jobs/{status.id}"
    return status


@router.get("/jobs")
def list_jobs(
    served: Served, limit: Annotated[int, Query(ge=1, le=200)] = 50, skip: Annotated[int, Query(ge=0)] = 0
) -> JobList:
    """The newest first."""
    return JobList(jobs=served.store.ledger.newest(limit, skip))


@router.get("/jobs/{job_id}")
def job_status(job_id: str, served: Served) -> JobStatus:
    return served.store.ledger.status(served.store.ledger.job(job_id))


@router.get("/jobs/{job_id}/results", response_class=StreamingResponse)
def job_results(job_id: str, served: Served) -> Response:
    """JSON Lines in the items' order: each finished video's `id`, and its `segments` or `error`."""

    def lines() -> Iterator[bytes]:
        try:
            yield from served.store.ledger.results(job)
        except NotFoundError as error:
            # The status has been sent, and what came so far must not pass for all of it.
            yield f"{Problem(detail=str(error)).model_dump_json()}\n".encode()

    job = served.store.ledger.job(job_id)
    return StreamingResponse(lines(), media_type="application/x-ndjson")


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, served: Served) -> JobStatus:
    """Run no more of its videos. The results so far stay."""
    served.store.ledger.end(job := served.store.ledger.job(job_id))
    return served.store.ledger.status(job)


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(job_id: str, served: Served) -> None:
    """Cancel it and remove its results. Its features stay."""
    served.store.ledger.delete(served.store.ledger.job(job_id).key)


@router.get("/model")
async def model(model: CurrentModel) -> ModelInfo:
    """The model's classes, and the features that it takes."""
    return model.info


@router.get("/health")
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/ready")
async def ready(served: Served, model: CurrentModel) -> dict[str, str | None]:
    """The model works, and Redis answers if there is one."""
    if served.runner.broken:
        raise HTTPException(503, "the model has stopped working; restart the server", {"Retry-After": "5"})
    if not await served.queue.reachable():
        raise HTTPException(503, "Redis does not answer; jobs are kept, and run when it does", {"Retry-After": "5"})
    return {"status": "ready", "model": model.name}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> Response:
    """For Prometheus."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
