"""Takes videos from the queue, and keeps the queue filled from the ledger."""

import asyncio
import itertools
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from plr.jobs.queue import Queue
from plr.jobs.runner import Runner
from plr.settings import Settings
from plr.store.blobs import Blobs
from plr.store.ledger import BLOCK, Job, Ledger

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
            tasks = group.create_task(queue.consume(handle)), group.create_task(_sweep(runner.ledger, queue, settings))
            await stop.wait()
            await asyncio.to_thread(runner.stop)
            for task in tasks:
                task.cancel()


async def _sweep(ledger: Ledger, queue: Queue, settings: Settings) -> None:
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
                await asyncio.to_thread(Blobs(settings.store).delete_unfinished)
        except Exception as error:
            log.error("Could not look for unfinished videos: %s", error)
        await asyncio.sleep(1.5 * settings.lease_seconds)
