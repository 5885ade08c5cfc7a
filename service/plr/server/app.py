"""The application: its middleware, its routers, and what they share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from plr.engine.model import Model
from plr.jobs.queue import Queue
from plr.jobs.runner import Runner
from plr.jobs.worker import work
from plr.labelstudio import routes as label_studio
from plr.schemas.models import ModelInfo
from plr.schemas.replies import Problem
from plr.server import jobs, recordings
from plr.server.bodies import MB
from plr.server.errors import add_error_handlers
from plr.server.guard import Guard
from plr.server.observe import Observe
from plr.server.review import add_review_routes
from plr.server.services import CurrentModel, Served, Services
from plr.server.tasks import task_router
from plr.settings import Settings
from plr.store import Store

status = APIRouter()


def create_app(model: Model, settings: Settings, folder: Path) -> FastAPI:
    """`folder` is the model's."""
    store = Store(settings.store, model, settings.cache_mb * MB)
    runner = Runner(store, settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        stop = asyncio.Event()
        async with Queue.open(settings) as queue, asyncio.TaskGroup() as group:
            if not settings.redis_url:
                group.create_task(work(runner, queue, settings, stop))
            yield {"services": Services(settings, store, queue), "runner": runner}
            stop.set()

    app = FastAPIOffline(
        lifespan=lifespan,
        # Only so that /docs offers to send the key; `Guard` checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if settings.key else [],
        title="plr",
        version=version("plr-service"),
        description="Refines labels in time. All times are in seconds.",
        responses={"4XX": {"model": Problem, "description": "The request cannot be used."}},
        swagger_ui_parameters={"validatorUrl": None},
    )
    add_error_handlers(app)
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(Observe)
    # /docs needs no key, so with one its example names no class.
    tasks = task_router(model.info, None if settings.key else model.info.classes[0])
    for router in (tasks, recordings.router, jobs.router, label_studio.router, status):
        app.include_router(router)
    add_review_routes(app, folder, settings)
    return app


@status.get("/model")
async def model(model: CurrentModel) -> ModelInfo:
    """The model's classes, and the features that it takes."""
    return model.info


@status.get("/health")
async def health() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@status.get("/ready")
async def ready(request: Request, served: Served, model: CurrentModel) -> dict[str, str]:
    """The model works, and Redis answers if there is one."""
    if request.state.runner.broken:
        raise HTTPException(503, "the model has stopped working; restart the server", {"Retry-After": "5"})
    if not await served.queue.reachable():
        raise HTTPException(503, "Redis does not answer; jobs are kept, and run when it does", {"Retry-After": "5"})
    return {"status": "ready", "model": model.info.model}


@status.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> Response:
    """For Prometheus."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
