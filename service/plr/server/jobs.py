"""The routes of batch jobs."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from plr.core.errors import InputError
from plr.engine.bundle import Bundle
from plr.schemas.base import parse
from plr.schemas.jobs import JobList, JobRequest, JobStatus
from plr.server import openapi
from plr.server.bodies import json_body
from plr.settings import Settings
from plr.store.blobs import Blobs
from plr.store.ledger import Ledger
from plr.store.models import keep_model

# Takes the HTTP request, a function that makes the job's, and an idempotency key.
Submit = Callable[[Request, Callable[[], JobRequest], str | None], Awaitable[JobStatus]]


def _given(content: bytes) -> JobRequest:
    request = parse(JobRequest, content)
    if any(item.task for item in request.items):
        raise InputError("an item has a task: there is no such field; leave it out")
    return request


def add_job_routes(app: FastAPI, blobs: Blobs, ledger: Ledger, bundle: Bundle, settings: Settings) -> Submit:
    """-> how other routes start a job"""
    # A large job takes many times its size in memory while it is checked.
    one_at_a_time = CapacityLimiter(1)

    def store(make: Callable[[], JobRequest], key: str | None) -> tuple[JobStatus, list[range]]:
        request = make()
        keep_model(blobs, bundle)
        job = ledger.submit(request, bundle.manifest.checksum, key)
        return ledger.status(job), job.runs(job.indices(0))

    async def submit(request: Request, make: Callable[[], JobRequest], key: str | None) -> JobStatus:
        status, first = await to_thread.run_sync(store, make, key, limiter=one_at_a_time)
        if status.state == "queued":
            await request.state.queue.add(status.id, first)
        return status

    @app.post("/jobs", status_code=202, openapi_extra=openapi.job_body())
    async def submit_job(
        request: Request, response: Response, idempotency_key: Annotated[str | None, Header(max_length=200)] = None
    ) -> JobStatus:
        """Label many stored videos. The job is safe once this answers. The same key gives the same job again."""
        content = await json_body(request, settings, "split the job, or raise PLR_MAX_JSON_MB")
        status = await submit(request, lambda: _given(content), idempotency_key or None)
        response.headers["Location"] = f"/jobs/{status.id}"
        return status

    @app.get("/jobs")
    def list_jobs(limit: Annotated[int, Query(ge=1, le=200)] = 50, skip: Annotated[int, Query(ge=0)] = 0) -> JobList:
        """The newest first."""
        return JobList(jobs=ledger.newest(limit, skip))

    @app.get("/jobs/{job_id}")
    def job_status(job_id: str) -> JobStatus:
        return ledger.status(ledger.job(job_id))

    @app.get("/jobs/{job_id}/results", response_class=StreamingResponse)
    def job_results(job_id: str) -> Response:
        """JSON Lines in the items' order: each finished video's `id`, and its `segments` or `error`."""
        return StreamingResponse(ledger.results(ledger.job(job_id)), media_type="application/x-ndjson")

    @app.post("/jobs/{job_id}/cancel")
    def cancel_job(job_id: str) -> JobStatus:
        """Run no more of its videos. The results so far stay."""
        job = ledger.job(job_id)
        ledger.end(job)
        return ledger.status(job)

    @app.delete("/jobs/{job_id}", status_code=204)
    def delete_job(job_id: str) -> None:
        """Cancel it and remove its results. Its features stay."""
        ledger.delete(ledger.job(job_id).key)

    return submit
