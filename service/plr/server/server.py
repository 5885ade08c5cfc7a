"""A model behind a listening socket."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from plr.core.errors import SetupError
from plr.engine.bundle import Bundle
from plr.engine.model import Model
from plr.server.app import create_app
from plr.server.guard import is_loopback
from plr.settings import Settings


class Server:
    """Listens from the moment it is made, by which time the model has been loaded and run."""

    def __init__(self, folder: Path, host: str, port: int, settings: Settings) -> None:
        if not settings.key and not is_loopback(host):
            raise SetupError(f"other machines could reach {host!r}; set PLR_API_KEY, or leave --host at 127.0.0.1")
        model = Model(Bundle.read(folder), settings.compute)
        model.warm_up()
        self.info, app = model.info, create_app(model, settings, folder)
        # httptools is a little faster, but has no limit on headers and drops the body of a request that offers h2c.
        config = uvicorn.Config(
            app, http="h11", log_config=None, access_log=False, lifespan="on", timeout_graceful_shutdown=30
        )
        self._uvicorn = uvicorn.Server(config)
        self._listener = _listen(host, port)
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
