from typing import Annotated

from typer import Option

from plr.cli.options import Model
from plr.core.errors import SetupError


def worker(
    model: Model,
    metrics_port: Annotated[
        int | None, Option(min=1, max=65535, metavar="N", help="Serve Prometheus metrics on this port.")
    ] = None,
    metrics_host: Annotated[str, Option(help="Address for the metrics.")] = "127.0.0.1",
) -> None:
    """Run the videos of batch jobs, from PLR_REDIS_URL and PLR_STORE."""
    import asyncio
    import signal

    from prometheus_client import start_http_server

    from plr.engine.refiner import Refiner
    from plr.jobs.blobs import Blobs
    from plr.jobs.queue import Queue
    from plr.jobs.runner import Runner
    from plr.jobs.worker import work
    from plr.logs import log_as_json
    from plr.settings import Settings

    settings = Settings.load()
    if not settings.redis_url:
        raise SetupError("PLR_REDIS_URL is not set; set it as for plr serve, which without it runs jobs by itself")
    log_as_json(settings)
    refiner = Refiner.load(model, settings.device)
    refiner.warm_up()
    runner = Runner(Blobs(settings.store), refiner, settings.device)
    if metrics_port:
        start_http_server(metrics_port, metrics_host)

    async def run() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with Queue.open(settings) as queue:
            print(f"Working with model {refiner.info.model} on {refiner.info.device}", flush=True)
            await work(runner, queue, settings, stop)

    asyncio.run(run())
