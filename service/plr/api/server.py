"""A model behind a listening socket."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from plr.api.app import create_app
from plr.core.errors import SetupError
from plr.engine.refiner import Refiner
from plr.settings import Settings

log = logging.getLogger(__name__)


class Server:
    """Listens from the moment it is made, by which time the model has been loaded and run."""

    def __init__(self, model: Path, host: str, port: int, settings: Settings) -> None:
        refiner = Refiner.load(model, settings.device)
        refiner.warm_up()
        self.info = refiner.info
        self._uvicorn = uvicorn.Server(uvicorn.Config(create_app(refiner, settings), log_level="warning"))
        self._listener = _listen(host, port)
        address, port = self._listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        if not ipaddress.ip_address(address).is_loopback:
            log.warning("Anyone who can reach %s can use this server: it has no authentication.", self.url)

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
