"""The routes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from plr.core.errors import InputError
from plr.engine.pipeline import Encoded
from plr.engine.refiner import Refiner
from plr.inputs.npy import map_npy
from plr.inputs.signals.table import SignalTable
from plr.inputs.video.extractor import video_grid, video_spec_of
from plr.jobs.queue import Queue
from plr.jobs.runner import Runner
from plr.jobs.worker import work
from plr.labelstudio.routes import add_backend_routes
from plr.schemas.base import parse
from plr.schemas.models import ModelInfo
from plr.schemas.records import RecordsRequest, Timeline
from plr.schemas.replies import Problem, Reply, StoredFeatures, StoredVideo
from plr.schemas.tasks import DetectRequest, FeatureFields, GridFields, RefineRequest
from plr.server import openapi
from plr.server.bodies import MB, Body, json_or_multipart, raw_body
from plr.server.errors import add_error_handlers
from plr.server.guard import Guard
from plr.server.jobs import add_job_routes
from plr.server.observe import Observe
from plr.server.review import add_review_routes
from plr.settings import Settings
from plr.store.blobs import Blobs
from plr.store.features import FeatureStore

# Enough that short requests pass a long one, and few enough to bound the memory in use.
_WORKERS = 4


def _sources(fields: FeatureFields, body: Body) -> int:
    return sum(one is not None for one in (fields.features, fields.features_id, body.npy, body.video, body.signal))


def create_app(refiner: Refiner, settings: Settings, folder: Path) -> FastAPI:
    """`folder` is the model's."""
    blobs = Blobs(settings.store)
    runner = Runner(blobs, refiner, settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Queue]]:
        stop = asyncio.Event()
        async with Queue.open(settings) as queue, asyncio.TaskGroup() as group:
            if not settings.redis_url:
                group.create_task(work(runner, queue, settings, stop))
            yield {"queue": queue}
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
    example_label = None if settings.key else refiner.info.classes[0]
    store = FeatureStore(blobs, refiner, settings.cache_mb * MB)
    workers = CapacityLimiter(_WORKERS)

    async def in_worker(task: Callable[..., BaseModel], *arguments: Any) -> Response:
        """Parse, infer and serialise away from the event loop."""
        content = await to_thread.run_sync(lambda: task(*arguments).model_dump_json(), limiter=workers)
        return Response(content, media_type="application/json")

    def video(fields: FeatureFields, body: Body) -> Encoded:
        if _sources(fields, body) != 1:
            raise InputError("give exactly one of features, features_id, and a features, video or signal file")
        if body.signal:
            if not refiner.info.signal_spec:
                raise InputError("this model does not take signals; train one on them")
            signal = SignalTable.of(body.signal, "A request's signal").signal_for(refiner.info.signal_spec)
            return refiner.open(signal, rate=fields.rate, offset=fields.offset)
        if body.video:
            grid = video_grid(refiner.bundle, fields.rate, fields.offset)
            return refiner.open(store.extractor.extract(body.video), rate=grid.rate, offset=grid.offset)
        if fields.features_id is not None:
            return store.encoded(fields.features_id, fields.rate, fields.offset)
        features = map_npy(body.npy) if body.npy else fields.features or []
        return refiner.open(features, rate=fields.rate, offset=fields.offset)

    def refine_body(body: Body) -> Reply:
        fields = parse(RefineRequest, body.json)
        return refiner.refine(video(fields, body), **fields.options())

    def detect_body(body: Body) -> Reply:
        fields = parse(DetectRequest, body.json)
        return refiner.detect(video(fields, body), **fields.options())

    def records_body(body: Body) -> Timeline:
        fields = parse(RecordsRequest, body.json)
        given = None if fields.posteriors and not _sources(fields, body) else video(fields, body)
        return refiner.records(given, **fields.options())

    @app.post("/refine", response_model=Reply, openapi_extra=openapi.refine_body(refiner.info, example_label))
    async def refine(request: Request) -> Response:
        """Tighten rough intervals. One segment comes back for each candidate, in order."""
        async with json_or_multipart(request, settings) as body:
            return await in_worker(refine_body, body)

    @app.post("/detect", response_model=Reply, openapi_extra=openapi.detect_body(refiner.info))
    async def detect(request: Request) -> Response:
        """Label a video from scratch. The most confident segment comes first."""
        async with json_or_multipart(request, settings) as body:
            return await in_worker(detect_body, body)

    @app.post("/records", response_model=Timeline, openapi_extra=openapi.records_body(refiner.info))
    async def records(request: Request) -> Response:
        """One timeline without overlaps, from the model or from your own posteriors."""
        async with json_or_multipart(request, settings) as body:
            return await in_worker(records_body, body)

    @app.post("/features", response_model=StoredFeatures, openapi_extra=openapi.file_body())
    async def upload_features(request: Request, grid: Annotated[GridFields, Query()]) -> Response:
        """Store an array once, to use its `features_id` in any number of requests."""
        async with raw_body(request, settings) as file:
            return await in_worker(store.put, file, grid.rate, grid.offset)

    @app.get("/features/{features_id}")
    def describe_features(features_id: str) -> StoredFeatures:
        """A stored array's shape and time grid."""
        return store.describe(features_id)

    @app.delete("/features/{features_id}", status_code=204)
    def delete_features(features_id: str) -> None:
        """Remove a stored array, or a stored video and its features."""
        store.delete(features_id)

    @app.post("/videos", response_model=StoredVideo, openapi_extra=openapi.file_body(video=True))
    async def upload_video(request: Request) -> Response:
        """Store a video. Its `features_id` serves wherever an array's does."""
        video_spec_of(refiner.bundle)
        async with raw_body(request, settings) as file:
            return await in_worker(store.videos.put, file)

    @app.get("/videos/{features_id}")
    def describe_video(features_id: str) -> StoredVideo:
        return store.videos.describe(features_id)

    @app.get("/videos/{features_id}/file", response_class=StreamingResponse)
    def video_file(features_id: str) -> Response:
        """As it was uploaded."""

        def chunks() -> Iterator[bytes]:
            with store.videos.open(features_id) as file:
                file.seek(0)
                yield from iter(lambda: file.read(MB), b"")

        store.videos.describe(features_id)
        return StreamingResponse(
            chunks(), headers={"X-Content-Type-Options": "nosniff"}, media_type="application/octet-stream"
        )

    submit = add_job_routes(app, blobs, runner.ledger, refiner.bundle, settings)
    add_backend_routes(app, store, submit, settings)
    add_review_routes(app, folder, settings)

    @app.get("/model")
    async def model() -> ModelInfo:
        """The model's classes, and the features that it takes."""
        return refiner.info

    @app.get("/health")
    async def health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/ready")
    async def ready(request: Request) -> dict[str, str]:
        """The model works, and Redis answers if there is one."""
        if runner.broken:
            raise HTTPException(503, "the model has stopped working; restart the server", {"Retry-After": "5"})
        if not await request.state.queue.reachable():
            raise HTTPException(503, "Redis does not answer; jobs are kept, and run when it does", {"Retry-After": "5"})
        return {"status": "ready", "model": refiner.info.model}

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return app
