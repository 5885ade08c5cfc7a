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
    import os
    import signal
    import threading
    import time

    from prometheus_client import start_http_server

    from plr.engine.refiner import Refiner
    from plr.jobs.queue import Queue
    from plr.jobs.runner import Runner
    from plr.jobs.worker import work
    from plr.logs import log_as_json
    from plr.settings import Settings
    from plr.store.blobs import Blobs

    settings = Settings.load()
    if not settings.redis_url:
        raise SetupError("PLR_REDIS_URL is not set; set it as for plr serve, which without it runs jobs by itself")
    log_as_json(settings)
    refiner = Refiner.load(model)
    refiner.warm_up()
    blobs = Blobs(settings.store)
    runner = Runner(blobs, refiner, settings)
    if metrics_port:
        start_http_server(metrics_port, metrics_host)

    def leave() -> None:
        """A Redis that has frozen would hold up the queue's own goodbye for ever."""
        with runner.busy:
            pass
        time.sleep(settings.lease_seconds / 2)
        with runner.busy:
            os._exit(0)

    async def run() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def asked_to_stop(number: int, _: object) -> None:
            # A second signal ends the process at once.
            signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(stop.set)
            threading.Thread(target=leave, daemon=True).start()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, asked_to_stop)
        async with Queue.open(settings) as queue:
            print(f"Working with model {refiner.info.model} on {refiner.info.device}, for {blobs}", flush=True)
            await work(runner, queue, settings, stop)

    asyncio.run(run())
    if runner.broken:
        raise SetupError("the model has stopped working; start the worker again")
