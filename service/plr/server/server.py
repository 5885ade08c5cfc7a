"""The application, its replies to errors, and the socket that it listens on."""

import asyncio
import logging
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.requests import ClientDisconnect

from plr.core.errors import ConflictError, InputError, NotFoundError, SetupError, TooNewError, UnavailableError
from plr.engine.bundle import Bundle
from plr.engine.model import Model
from plr.jobs.runner import Runner
from plr.jobs.worker import Queue, work
from plr.labelstudio import routes as label_studio
from plr.schemas.base import Problem, describe
from plr.server.bodies import MB
from plr.server.guard import Guard, is_loopback
from plr.server.observe import Observe
from plr.server.review import add_review_routes
from plr.server.routes import router, task_router
from plr.server.services import Services
from plr.settings import Settings
from plr.store import Store

log = logging.getLogger(__name__)

# An error gets the first status that fits.
_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    TooNewError: 409,
    InputError: 422,
    RequestValidationError: 422,
    UnavailableError: 424,
    SetupError: 424,
    ClientDisconnect: 400,
    OSError: 507,
}


async def _error_reply(_: Request, error: Exception) -> JSONResponse:
    """Every one is `{"detail": "one line"}`."""
    match error:
        case RequestValidationError():
            detail = describe(error.errors())
        case ClientDisconnect():
            detail = "the upload was cut off; send it again"
        case OSError():
            log.error("Storage failed: %s", error)
            detail = f"the server's storage failed ({error.strerror}); check PLR_STORE and TMPDIR"
        case _:
            detail = str(error)
    return JSONResponse({"detail": detail}, next(code for kind, code in _STATUSES.items() if isinstance(error, kind)))


def create_app(model: Model, settings: Settings, folder: Path | None) -> FastAPI:
    """`folder` is the model's."""
    runner = Runner(Store(settings.store, model, settings.cache_mb * MB), settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        stop = asyncio.Event()
        async with Queue.open(settings) as queue, asyncio.TaskGroup() as group:
            if not settings.redis_url:
                group.create_task(work(runner, queue, settings, stop))
            yield {"services": Services(settings, queue, runner)}
            stop.set()

    app = FastAPIOffline(
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(_STATUSES, _error_reply),
        # Only so that /docs offers to send the key; `Guard` checks it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if settings.key else [],
        title="plr",
        version=version("plr-service"),
        description="Refines labels in time. All times are in seconds.",
        responses={"4XX": {"model": Problem, "description": "The request cannot be used."}},
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(Observe)
    # /docs needs no key, so with one its example names no class.
    info = model.info if model.name else None
    tasks = task_router(info, info.classes[0] if info and not settings.key else None)
    for part in (tasks, router, label_studio.router):
        app.include_router(part)
    add_review_routes(app, folder, settings)
    return app


class Server:
    """Listens from the moment it is made, by which time the model has been loaded and run."""

    def __init__(self, folder: Path | None, host: str, port: int, settings: Settings) -> None:
        if not settings.key and not is_loopback(host):
            raise SetupError(f"other machines could reach {host!r}; set PLR_API_KEY, or leave --host at 127.0.0.1")
        model = Model(Bundle.read(folder) if folder else None, settings.compute)
        model.warm_up()
        self.model, app = model, create_app(model, settings, folder)
        # httptools is a little faster, but has no limit on headers and drops the body of a request that offers h2c.
        config = uvicorn.Config(
            app, http="h11", log_config=None, access_log=False, lifespan="on", timeout_graceful_shutdown=30
        )
        self._uvicorn, self._listener = uvicorn.Server(config), _listen(host, port)
        address, port = self._listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    def run(self) -> None:
        with self._listener:
            self._uvicorn.run([self._listener])

    @contextmanager
    def in_background(self) -> Iterator[threading.Thread]:
        thread = threading.Thread(target=self.run, daemon=True)
        thread.start()
        try:
            yield thread
        finally:
            self._uvicorn.should_exit = True
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port} ({error.strerror}); change --host or --port") from None
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
