"""Takes videos from the queue, and keeps the queue filled from the ledger."""

import asyncio
import itertools
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from plr.core.errors import SetupError
from plr.jobs.queue import Queue
from plr.jobs.runner import Runner
from plr.settings import Settings
from plr.store import Store
from plr.store.ledger import BLOCK, Job

log = logging.getLogger(__name__)

# Looking for what killed writers left reads the whole store's listing.
_SWEEPS_PER_CLEANING = 20


async def work(runner: Runner, queue: Queue, settings: Settings, stop: asyncio.Event) -> None:
    """Returns once `stop` is set, or the model breaks, and the video in hand is finished."""
    # Inference stays off the event loop, which has to go on renewing the lease.
    with ThreadPoolExecutor(1) as thread:

        def label(name: str, run: range) -> Job | None:
            """-> the job, if its next block is due"""
            job, *_ = [runner.run(name, index) for index in run]
            return job if job and run.start % BLOCK == 0 and runner.ledger.is_open(job) else None

        async def handle(name: str, run: range) -> None:
            job = await asyncio.get_running_loop().run_in_executor(thread, label, name, run)
            if runner.broken:
                stop.set()
            # The queue holds two blocks of a job at most, so jobs take turns and its size is bounded.
            if job:
                await queue.add(name, job.runs(job.indices(run.start // BLOCK + 1)))

        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(queue.consume(handle)), group.create_task(_sweep(runner.store, queue, settings))
            await stop.wait()
            await asyncio.to_thread(runner.stop)
            for task in tasks:
                task.cancel()


def work_until_signalled(runner: Runner, settings: Settings, announce: Callable[[], None]) -> None:
    """A whole worker process. `announce` is called once it is ready."""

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
            announce()
            await work(runner, queue, settings, stop)

    asyncio.run(run())
    if runner.broken:
        raise SetupError("the model has stopped working; start the worker again")


async def _sweep(store: Store, queue: Queue, settings: Settings) -> None:
    ledger = store.ledger

    def waiting() -> dict[str, list[range]]:
        if settings.keep_days:
            ledger.expire(timedelta(days=settings.keep_days))
        found = {}
        for job in ledger.open_jobs():
            try:
                found[job.id] = job.runs(ledger.next_items(job))
            except (OSError, ValueError) as error:
                log.error("Could not read a job's progress: %s", error, extra={"job": job.id})
        return found

    for sweep in itertools.count():
        try:
            for name, runs in (await asyncio.to_thread(waiting)).items():
                await queue.add(name, runs)
            if sweep % _SWEEPS_PER_CLEANING == 0:
                await asyncio.to_thread(store.blobs.delete_unfinished)
                await asyncio.to_thread(store.recordings.remove_abandoned)
        except Exception as error:
            log.error("Could not look for unfinished videos: %s", error)
        await asyncio.sleep(1.5 * settings.lease_seconds)
