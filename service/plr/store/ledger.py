"""What each job asks for and how far it has come, as files that are written once.

jobs/ID                         the header; written last, it makes the job exist
open/KEY, ended/KEY             there is work to do; it is done or was cancelled
work/KEY/items/BLOCK            the items, a JSON line each
work/KEY/tolerance              the one that was worked out for all its items; the first writer wins
work/KEY/attempts/INDEX.N       written before each attempt, so a crash counts
work/KEY/outcomes/BLOCK/INDEX   a result line; the first writer wins
work/KEY/tallies/BLOCK.FAILED   every item of the block has an outcome, so status need not list them

An idempotency key can bring an id back after a deletion. KEY is new each time, so no late write reaches the new job.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from pydantic import BaseModel

from plr.core.errors import ConflictError, InputError, NotFoundError, TooNewError, quoted
from plr.engine.bundle import refuse_newer
from plr.schemas.base import as_json, parse
from plr.schemas.jobs import JobItem, JobOptions, JobRequest, JobResult, JobState, JobStatus
from plr.schemas.tasks import RefineOptions
from plr.schemas.tolerance import Told
from plr.store.blobs import Blobs, is_id

# In version 1, each item holds a copy of the job's options.
FORMAT_VERSION = 2
BLOCK = 256
ATTEMPTS = 3
_RUN = 4
# Of an item without its posteriors. A worker parses it again, into many times the memory.
_MOST_BYTES = 16 * 2**20
# A submission that has no header after this long was cut off, and its caller was never given an id.
_ABANDONED = timedelta(days=1)


class Job(BaseModel, frozen=True):
    format_version: int
    id: str
    # The id, a dot and a random part.
    key: str
    # The bundle's checksum, or nothing for no model.
    model: str
    total: int
    created: datetime
    digest: str
    # The `JobOptions` that were given for all items.
    options: str = "{}"

    @property
    def blocks(self) -> range:
        return range(-(-self.total // BLOCK))

    def indices(self, block: int) -> range:
        return range(block * BLOCK, min((block + 1) * BLOCK, self.total))

    def items_key(self, block: int) -> str:
        return f"work/{self.key}/items/{block}"

    def attempt_key(self, index: int, number: int) -> str:
        return f"work/{self.key}/attempts/{index}.{number}"

    def outcome_key(self, index: int) -> str:
        return f"work/{self.key}/outcomes/{index // BLOCK}/{index}"

    def runs(self, indices: Iterable[int]) -> list[range]:
        """The tasks that cover these items. A task costs the queue a few ms, so a large job's hold several videos."""
        size = _RUN if self.total > _RUN * BLOCK else 1
        firsts = sorted({index - index % size for index in indices})
        return [range(first, min(first + size, self.total)) for first in firsts]


class Ledger:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._lines = lru_cache(maxsize=2)(lambda key: blobs.read(key).splitlines())
        self._options = lru_cache(maxsize=4)(JobOptions.model_validate_json)

    def submit(self, request: JobRequest, model: str, key: str | None) -> Job:
        """The same idempotency `key` gives the same job, for as long as that is kept."""
        options = request.model_dump_json(exclude_unset=True, exclude={"items"})
        lines = [item.model_dump_json(exclude_unset=True).encode() for item in request.items]
        large = (item for item, line in zip(request.items, lines, strict=True) if len(line) > _MOST_BYTES)
        rest = (item.model_dump_json(exclude={"records": {"posteriors"}}) for item in large)
        if any(len(text.encode()) > _MOST_BYTES for text in (options, *rest)):
            raise InputError(f"an item or the job's options are over {_MOST_BYTES >> 20} MB; shorten notes or policy")
        digest = _digest([options.encode(), *lines])
        name = secrets.token_hex(16) if key is None else hashlib.sha256(key.encode()).hexdigest()[:32]
        if not self._blobs.exists(f"jobs/{name}"):
            fields = {"model": model, "total": len(lines), "digest": digest, "options": options}
            own_key = f"{name}.{secrets.token_hex(4)}"
            job = Job(format_version=FORMAT_VERSION, id=name, key=own_key, created=datetime.now(UTC), **fields)
            self._create(job, lines)
        if (job := self.job(name)).format_version == 1:
            settled = (item.settled(request) for item in request.items)
            digest = _digest(
                item.model_dump_json(exclude_unset=True, exclude={"keep_unusable"}).encode() for item in settled
            )
        if job.digest != digest:
            raise ConflictError(f"that idempotency key belongs to job {name}, which has other items; use a new key")
        return job

    def _create(self, job: Job, lines: list[bytes]) -> None:
        """One that is refused, or that loses to another with its idempotency key, leaves nothing behind."""
        created = False
        try:
            self._blobs.write(f"open/{job.key}", b"")
            for block in job.blocks:
                self._blobs.write(job.items_key(block), b"\n".join(lines[block * BLOCK : (block + 1) * BLOCK]))
            created = self._blobs.write(f"jobs/{job.id}", as_json(job), once=True)
        finally:
            if not created:
                self.delete(job.key)

    def job(self, name: str) -> Job:
        with suppress(FileNotFoundError):
            if is_id(name) and (content := self._blobs.read(f"jobs/{name}")):
                refuse_newer(f"job {name}", json.loads(content), FORMAT_VERSION)
                return Job.model_validate_json(content)
        raise NotFoundError(f"there is no job {quoted([name])}; GET /jobs or plr jobs status lists them")

    def newest(self, limit: int, skip: int) -> list[JobStatus]:
        statuses = []
        for entry in sorted(self._blobs.files("jobs"), key=lambda e: (e.written, e.name))[::-1][skip : skip + limit]:
            with suppress(TooNewError, ValueError):
                statuses.append(self.status(self.job(entry.name)))
        return statuses

    def status(self, job: Job) -> JobStatus:
        # Read first: a job that ends while it is being counted must not pass for a cancelled one.
        ended = self._blobs.exists(f"ended/{job.key}")
        sealed = self._sealed(job)
        finished, failed = sum(len(job.indices(block)) for block in sealed), sum(sealed.values())
        for block in {int(name) for name in self._blobs.folders(f"work/{job.key}/outcomes")} - sealed.keys():
            outcomes = self._outcomes(job, block)
            finished, failed = finished + len(outcomes), failed + sum(outcomes.values())
        state: JobState = "running" if finished or self._blobs.exists(job.attempt_key(0, 0)) else "queued"
        return JobStatus(
            id=job.id,
            state="done" if finished == job.total else "cancelled" if ended else state,
            model=job.model[:12] or None,
            created=job.created,
            total=job.total,
            succeeded=finished - failed,
            failed=failed,
        )

    def results(self, job: Job) -> Iterator[bytes]:
        """The lines that there are so far, in the items' order. It is an error if the job is deleted meanwhile."""
        status, sent = self.status(job), 0
        with ThreadPoolExecutor(8) as pool, suppress(FileNotFoundError):
            for block in sorted(map(int, self._blobs.folders(f"work/{job.key}/outcomes"))):
                keys = [job.outcome_key(index) for index in sorted(self._outcomes(job, block))]
                for first in range(0, len(keys), 16):
                    lines = list(pool.map(self._blobs.read, keys[first : first + 16]))
                    sent += len(lines)
                    yield b"".join(line.rstrip() + b"\n" for line in lines)
        if sent < status.succeeded + status.failed:
            raise NotFoundError(f"job {job.id} was deleted while its results were being read")

    def end(self, job: Job) -> None:
        """No further item is run. Unless all have been, that cancels the job."""
        self._blobs.write(f"ended/{job.key}", b"", once=True)
        self._blobs.delete([f"open/{job.key}"])

    def delete(self, key: str) -> None:
        # A full disk must not stand in the way of freeing it.
        with suppress(OSError):
            self._blobs.write(f"ended/{key}", b"", once=True)
        self._blobs.delete([f"open/{key}"])
        self._blobs.delete_folder(f"work/{key}")
        # The header goes after the work, so a deletion that was cut off can be asked for again.
        if job := self._with_key(key):
            self._blobs.delete([f"jobs/{job.id}"])
        self._blobs.delete([f"ended/{key}"])

    def expire(self, age: timedelta) -> None:
        for entry in self._blobs.files("ended"):
            if datetime.now(UTC) - entry.written > age:
                self.delete(entry.name)

    def open_jobs(self) -> Iterator[Job]:
        """The oldest first. One that this plr cannot read is left alone."""
        for entry in sorted(self._blobs.files("open"), key=lambda entry: entry.written):
            try:
                job = self._with_key(entry.name)
            except (TooNewError, ValueError):
                continue
            if job is None:
                if datetime.now(UTC) - entry.written > _ABANDONED:
                    self.delete(entry.name)
            elif self._blobs.exists(f"ended/{job.key}"):
                self.end(job)
            else:
                yield job

    def _with_key(self, key: str) -> Job | None:
        with suppress(NotFoundError):
            if (job := self.job(key.partition(".")[0])).key == key:
                return job
        return None

    def next_items(self, job: Job) -> list[int]:
        """The items without an outcome in the first two blocks that have any. With none left, the job ends."""
        sealed, waiting = self._sealed(job), []
        for block in (block for block in job.blocks if block not in sealed):
            done = self._outcomes(job, block)
            if left := [index for index in job.indices(block) if index not in done]:
                waiting.append(left)
            if len(waiting) == 2:
                break
        if not waiting:
            self.end(job)
        return [index for left in waiting for index in left]

    def is_open(self, job: Job) -> bool:
        return self._blobs.exists(f"open/{job.key}")

    def is_wanted(self, job: Job, index: int) -> bool:
        return self.is_open(job) and not self._blobs.exists(job.outcome_key(index))

    def item(self, job: Job, index: int) -> JobItem:
        item = parse(JobItem, self._lines(job.items_key(index // BLOCK))[index % BLOCK])
        return item.settled(self._options(job.options))

    def tolerance(self, job: Job, work_out: Callable[[], Told]) -> Told:
        """What `auto` comes to for this job, as the worker that finished first worked it out."""
        if not self._blobs.exists(key := f"work/{job.key}/tolerance"):
            found = RefineOptions(tolerance=work_out())
            if self.is_open(job):
                self._blobs.write(key, as_json(found), once=True)
        # The job may have ended meanwhile, and a power cut can leave the file empty.
        with suppress(FileNotFoundError, InputError):
            return parse(RefineOptions, self._blobs.read(key)).tolerance
        return "auto"

    def begin_attempt(self, job: Job, index: int) -> str | None:
        """-> the attempt's mark, or None if they are used up"""
        marks = (job.attempt_key(index, number) for number in range(ATTEMPTS))
        return next((mark for mark in marks if self._blobs.write(mark, b"", once=True, durable=False)), None)

    def forgive(self, mark: str) -> None:
        self._blobs.delete([mark])

    def publish(self, job: Job, index: int, result: JobResult) -> bool:
        """-> whether this was the first outcome of an item that is still wanted"""
        line = result.model_dump_json(exclude={name for name, value in result if value is None}).encode()
        # An outcome's size is odd if it failed. A listing then counts both kinds, and one write decides the kind.
        line += b" " * ((len(line) + (result.error is not None)) % 2)
        return self.is_open(job) and self._blobs.write(job.outcome_key(index), line, once=True)

    def _sealed(self, job: Job) -> dict[int, int]:
        """The number of failures in each finished block."""
        names = (entry.name.split(".") for entry in self._blobs.files(f"work/{job.key}/tallies"))
        return {int(block): int(failed) for block, failed in names}

    def _outcomes(self, job: Job, block: int) -> dict[int, bool]:
        """Whether each item that has an outcome failed. A block that is found complete gets its tally."""
        entries = self._blobs.files(f"work/{job.key}/outcomes/{block}")
        # A power cut can leave a file without its content; that item runs again.
        if empty := [job.outcome_key(int(entry.name)) for entry in entries if not entry.size]:
            self._blobs.delete(empty)
        outcomes = {int(entry.name): entry.size % 2 == 1 for entry in entries if entry.size}
        if len(outcomes) == len(job.indices(block)):
            # Only a short cut, and results must stay readable on a full disk.
            with suppress(OSError):
                self._blobs.write(f"work/{job.key}/tallies/{block}.{sum(outcomes.values())}", b"", durable=False)
        return outcomes


def _digest(lines: Iterable[bytes]) -> str:
    """Of the lines joined by line feeds, without a copy of them all."""
    digest = hashlib.sha256()
    for number, line in enumerate(lines):
        digest.update(b"\n" + line if number else line)
    return digest.hexdigest()[:32]
