"""`plr serve` and `plr worker`."""

from typing import Annotated

from typer import Option

from plr.cli.options import Model, Port
from plr.core.errors import InputError, SetupError
from plr.logs import log_as_json
from plr.settings import Settings


def serve(
    model: Model,
    host: Annotated[str, Option(help="Address to listen on. Any but loopback needs PLR_API_KEY.")] = "127.0.0.1",
    port: Port = 8000,
) -> None:
    """Serve a model over HTTP."""
    from plr.server.server import Server

    log_as_json(settings := Settings.load())
    server = Server(model, host, port, settings)
    print(f"Serving model {server.info.model} on {server.info.device} at {server.url}", flush=True)
    server.run()


def worker(
    model: Model,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, metavar="N", help="Serve Prometheus metrics on this port.")
    ] = None,
    metrics_host: Annotated[str | None, Option(help="Address for the metrics. Default: 127.0.0.1.")] = None,
) -> None:
    """Run the videos of batch jobs, from PLR_REDIS_URL and PLR_STORE."""
    from prometheus_client import start_http_server

    from plr.jobs.runner import Runner
    from plr.jobs.worker import work_until_signalled
    from plr.refiner import Refiner
    from plr.store import Store

    if not (settings := Settings.load()).redis_url:
        raise SetupError("PLR_REDIS_URL is not set; set it as for plr serve, which without it runs jobs by itself")
    if metrics_host and not metrics_port:
        raise InputError("--metrics-host needs --metrics-port; give that too")
    log_as_json(settings)
    (loaded := Refiner.load(model)).warm_up()
    runner = Runner(Store(settings.store, loaded), settings)
    if metrics_port:
        start_http_server(metrics_port, metrics_host or "127.0.0.1")
    ready = f"Working with model {loaded.info.model} on {loaded.info.device}, for {runner.store}"
    work_until_signalled(runner, settings, lambda: print(ready, flush=True))
