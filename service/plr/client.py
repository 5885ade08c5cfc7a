"""A client for `plr serve`, with the same calls and replies as `Refiner`."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import IOBase
from pathlib import Path
from string import punctuation
from typing import Any
from urllib.parse import quote

import httpx
from numpy.typing import ArrayLike
from pydantic_core import to_json

from plr.calls import TaskCalls
from plr.core.errors import ConflictError, InputError, NotFoundError, PlrError, UnavailableError
from plr.inputs.arrays import to_npy
from plr.inputs.kinds import VideoRecording
from plr.inputs.recording import Recording
from plr.schemas.base import Problem, parse
from plr.schemas.inputs import GridOptions, InputOptions
from plr.schemas.jobs import JobList, JobRequest, JobResult, JobStatus
from plr.schemas.models import ModelInfo
from plr.schemas.records import Records, Timeline
from plr.schemas.tasks import Reply, Task
from plr.settings import LOCAL_URL, Settings

_ERRORS: dict[int, type[PlrError]] = {
    **dict.fromkeys((401, 403, 424), PlrError),
    **dict.fromkeys((408, 429, 502, 503, 504, 507), UnavailableError),
    404: NotFoundError,
    409: ConflictError,
}


def _job_route(job: str) -> str:
    return f"/jobs/{quote(job, safe='').replace('.', '%2E') or '-'}"


def _error(response: httpx.Response) -> PlrError:
    try:
        detail = parse(Problem, response.read()).detail
    except InputError:
        detail = f"the server answered {response.status_code} {response.reason_phrase}"
    return _ERRORS.get(response.status_code, InputError if response.is_client_error else PlrError)(detail)


class Client(TaskCalls, AbstractContextManager["Client"]):
    """Wherever a call takes features, it also takes the id that `upload` returned."""

    def __init__(self, url: str = LOCAL_URL, *, api_key: str | None = None, timeout: float = 600.0) -> None:
        """The key is PLR_API_KEY by default. A busy server is asked again for up to `timeout` seconds."""
        key = (Settings.load() if api_key is None else Settings.load(api_key=api_key or None)).key
        headers, self._timeout = {"Authorization": f"Bearer {key}"} if key else {}, timeout
        self._http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=10.0))

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @property
    def info(self) -> ModelInfo:
        return ModelInfo.model_validate_json(self._send("GET", "/model"))

    def upload(self, features: ArrayLike, **grid: float | None) -> str:
        """Store an array on the server, and return its id. The keywords are `rate`, `offset` or `sample_rate`."""
        params = parse(GridOptions, grid).model_dump(exclude_none=True)
        return json.loads(self._send("POST", "/features", content=to_npy(features), params=params))["features_id"]

    def upload_file(self, path: str | Path) -> tuple[str, bool]:
        """Store a video, unless the server has it -> its id, and whether it was sent"""
        return self.upload_recording(VideoRecording(Path(path)))

    def upload_recording(self, recording: Recording) -> tuple[str, bool]:
        """The same for any settled recording."""
        features_id, params = recording.content_id(), recording.options.model_dump(exclude_defaults=True)
        with suppress(NotFoundError):
            self._send("GET", f"/{recording.route}/{features_id}")
            return features_id, False
        with recording.opened() as file:
            reply = self._send("POST", f"/{recording.route}", content=file, params=params)
        return json.loads(reply)["features_id"], True

    def delete(self, features_id: str) -> None:
        self._send("DELETE", f"/features/{quote(features_id, safe='')}")

    def submit(self, items: Iterable[Any], *, idempotency_key: str | None = None, **options: Any) -> JobStatus:
        """Start a job. Items are dicts of `id`, `features_id` and, to refine, `candidates`."""
        content = parse(JobRequest, {"items": items, **options}).model_dump_json(exclude_unset=True)
        headers = {"Idempotency-Key": quote(idempotency_key, safe=punctuation)} if idempotency_key else {}
        return JobStatus.model_validate_json(self._send("POST", "/jobs", content=content, headers=headers))

    def jobs(self, limit: int = 50, skip: int = 0) -> list[JobStatus]:
        """The newest first."""
        return JobList.model_validate_json(self._send("GET", "/jobs", params={"limit": limit, "skip": skip})).jobs

    def status(self, job: str) -> JobStatus:
        return JobStatus.model_validate_json(self._send("GET", _job_route(job)))

    def results(self, job: str) -> Iterator[JobResult]:
        """Of the videos that have finished, in the items' order."""
        with self._reply("GET", f"{_job_route(job)}/results") as response:
            rest = b""
            # Only a line feed ends a line. httpx would also split at the likes of U+2028 in a video's id.
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b'{"detail":'):
                        raise NotFoundError(parse(Problem, line).detail)
                    yield JobResult.model_validate_json(line)

    def cancel(self, job: str) -> JobStatus:
        return JobStatus.model_validate_json(self._send("POST", f"{_job_route(job)}/cancel"))

    def delete_job(self, job: str) -> None:
        self._send("DELETE", _job_route(job))

    def _run(self, task: Task, features: Any, grid: InputOptions) -> Reply | Timeline:
        route = f"/{type(task).__name__.lower()}"
        fields = task.model_dump(exclude_unset=True) | grid.model_dump(exclude_defaults=True)
        if features is None or isinstance(features, str):
            reply = self._send("POST", route, content=to_json(fields | {"features_id": features}))
        else:
            parts = {"request": (None, to_json(fields)), "features": ("features.npy", to_npy(features))}
            reply = self._send("POST", route, files=parts)
        return (Timeline if isinstance(task, Records) else Reply).model_validate_json(reply)

    def _send(self, method: str, route: str, **parts: Any) -> bytes:
        with self._reply(method, route, **parts) as response:
            return response.read()

    @contextmanager
    def _reply(self, method: str, route: str, **parts: Any) -> Iterator[httpx.Response]:
        """A successful reply whose body is still to be read."""
        give_up = time.monotonic() + self._timeout
        try:
            while True:
                with self._http.stream(method, route, **parts) as response:
                    if response.is_success:
                        yield response
                        return
                    error, pause = _error(response), response.headers.get("retry-after", "")
                if response.status_code != 429 or not pause.isdecimal() or time.monotonic() + int(pause) > give_up:
                    raise error
                time.sleep(int(pause))
                if isinstance(file := parts.get("content"), IOBase):
                    file.seek(0)
        except httpx.TransportError as cause:
            where = self._http.base_url.copy_with(userinfo=b"")
            raise UnavailableError(f"no answer from {where} ({cause}); check that plr serve runs there") from cause
