"""A queue of jobs' videos, and the loop that takes them from it and keeps it filled from the ledger."""

import asyncio
import itertools
import logging
import os
import secrets
import signal
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import timedelta

from docket import Docket, Worker
from redis import RedisError

from plr.core.errors import SetupError
from plr.jobs.runner import Runner
from plr.settings import Settings
from plr.store import Store
from plr.store.ledger import BLOCK, Job

log = logging.getLogger(__name__)

_TASK = "label"
_PATIENCE_SECONDS = 2.0
# Looking for what killed writers left reads the whole store's listing.
_SWEEPS_PER_CLEANING = 20


async def _for_workers(job: str, run: range) -> None:
    raise NotImplementedError("a process that only adds tasks names them with this")


class Queue:
    """Hands runs of a job's items to workers, at least once each. It need not survive: the ledger refills it."""

    def __init__(self, docket: Docket, lease: timedelta) -> None:
        self._docket, self._lease = docket, lease

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator["Queue"]:
        """Redis need not be up yet. Without one, the queue is this process's own."""
        url = settings.redis_url.get_secret_value() if settings.redis_url else f"memory://{secrets.token_hex(8)}"
        async with Docket("plr", url, execution_ttl=timedelta(0)) as docket:
            docket.register(_for_workers, [_TASK])
            yield cls(docket, timedelta(seconds=settings.lease_seconds))

    async def add(self, job: str, runs: Iterable[range]) -> None:
        """Runs that are waiting or running are not added twice. If Redis is down, the next sweep adds them."""
        calls = [self._docket.call(_TASK, key=f"{job}-{run.start}")(job, run) for run in runs]
        try:
            for execution in await asyncio.wait_for(self._docket.add_many(calls), _PATIENCE_SECONDS):
                if execution.schedule_exception:
                    raise execution.schedule_exception
        except (RedisError, OSError) as error:
            log.warning("Redis did not take job %s (%s); it will be queued again.", job, type(error).__name__)

    async def reachable(self) -> bool:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS), self._docket.redis() as redis:
                await redis.exists(_TASK)
        except (RedisError, OSError):
            return False
        return True

    async def consume(self, handle: Callable[[str, range], Awaitable[None]]) -> None:
        """Until cancelled, and then until the handlers return. A dead worker's runs come again after the lease."""
        self._docket.register(handle, [_TASK])
        worker = Worker(
            self._docket,
            # A container's host name and process id can both repeat after a crash.
            name=secrets.token_hex(8),
            # One runs while the next is fetched.
            concurrency=2,
            redelivery_timeout=self._lease,
            reconnection_delay=self._lease / 5,
            scheduling_resolution=self._lease,
            schedule_automatic_tasks=False,
        )
        async with worker:
            await worker.run_forever()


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
