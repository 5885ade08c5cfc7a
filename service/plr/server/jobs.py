"""The routes of batch jobs."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from plr.core.errors import InputError, NotFoundError
from plr.schemas.base import parse
from plr.schemas.jobs import JobList, JobRequest, JobStatus
from plr.schemas.replies import Problem
from plr.server.bodies import json_body
from plr.server.openapi import job_body
from plr.server.services import CurrentModel, Served

router = APIRouter(prefix="/jobs")


@router.post("", status_code=202, openapi_extra=job_body())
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
        return job

    content = await json_body(request, served.settings, "split the job, or raise PLR_MAX_JSON_MB")
    status = await served.submit(parsed, model, idempotency_key or None)
    response.headers["Location"] = f"/jobs/{status.id}"
    return status


@router.get("")
def list_jobs(
    served: Served, limit: Annotated[int, Query(ge=1, le=200)] = 50, skip: Annotated[int, Query(ge=0)] = 0
) -> JobList:
    """The newest first."""
    return JobList(jobs=served.store.ledger.newest(limit, skip))


@router.get("/{job_id}")
def job_status(job_id: str, served: Served) -> JobStatus:
    return served.store.ledger.status(served.store.ledger.job(job_id))


@router.get("/{job_id}/results", response_class=StreamingResponse)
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


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, served: Served) -> JobStatus:
    """Run no more of its videos. The results so far stay."""
    served.store.ledger.end(job := served.store.ledger.job(job_id))
    return served.store.ledger.status(job)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: str, served: Served) -> None:
    """Cancel it and remove its results. Its features stay."""
    served.store.ledger.delete(served.store.ledger.job(job_id).key)
