"""What all routes share, and how they get it."""

from collections.abc import Callable
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request, Response
from pydantic import BaseModel

from plr.engine.model import Model
from plr.jobs.runner import Runner
from plr.jobs.worker import Queue
from plr.schemas.jobs import JobRequest, JobStatus
from plr.settings import Settings

# Enough that short requests pass a long one, and few enough to bound the memory in use.
_WORKERS = 4


class Services:
    def __init__(self, settings: Settings, queue: Queue, runner: Runner) -> None:
        self.settings, self.queue, self.runner, self.store = settings, queue, runner, runner.store
        # A large job takes many times its size in memory while it is checked.
        self._workers, self._one_job = CapacityLimiter(_WORKERS), CapacityLimiter(1)

    async def reply(self, work: Callable[[], BaseModel], **dumping: Any) -> Response:
        """Parse, infer and serialise away from the event loop."""
        content = await to_thread.run_sync(lambda: work().model_dump_json(**dumping), limiter=self._workers)
        return Response(content, media_type="application/json")

    async def submit(self, make: Callable[[], JobRequest], model: Model, key: str | None) -> JobStatus:
        """`key` is an idempotency key."""

        def store() -> tuple[JobStatus, list[range]]:
            job = self.store.ledger.submit(make(), self.store.models.keep(model), key)
            return self.store.ledger.status(job), job.runs(job.indices(0))

        status, first = await to_thread.run_sync(store, limiter=self._one_job)
        if status.state == "queued":
            await self.queue.add(status.id, first)
        return status


async def _services(request: Request) -> Services:
    return request.state.services


async def _model(request: Request) -> Model:
    return request.state.services.store.models.current


Served = Annotated[Services, Depends(_services)]
CurrentModel = Annotated[Model, Depends(_model)]
