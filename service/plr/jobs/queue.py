"""Hands runs of a job's items to workers, at least once each. Nothing here has to survive: the ledger refills it."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta

from docket import Docket, Worker
from redis import RedisError

from plr.settings import Settings

log = logging.getLogger(__name__)

_TASK = "label"
_PATIENCE_SECONDS = 2.0


async def _for_workers(job: str, run: range) -> None:
    raise NotImplementedError("a process that only adds tasks names them with this")


class Queue:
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
