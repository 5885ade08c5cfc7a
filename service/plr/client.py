"""A client for `plr serve`, with the same calls and replies as `Refiner`."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from io import IOBase
from pathlib import Path
from string import punctuation
from typing import Any, Self
from urllib.parse import quote

import httpx
from numpy.typing import ArrayLike

from plr.core.errors import ConflictError, InputError, NotFoundError, PlrError, UnavailableError
from plr.core.grid import TimeGrid
from plr.inputs.npy import features_id_of, to_npy
from plr.schemas.base import parse
from plr.schemas.jobs import JobList, JobRequest, JobResult, JobStatus
from plr.schemas.models import ModelInfo
from plr.schemas.records import RecordsRequest, Timeline
from plr.schemas.replies import Problem, Reply, StoredFeatures
from plr.schemas.tasks import DEFAULT_TOLERANCE, DetectRequest, FeatureFields, RefineRequest
from plr.settings import Settings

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


class Client:
    """Wherever a call takes features, it also takes the id that `upload` returned."""

    def __init__(
        self, url: str = "http://127.0.0.1:8000", *, api_key: str | None = None, timeout: float = 600.0
    ) -> None:
        """The key is PLR_API_KEY by default. A busy server is asked again for up to `timeout` seconds."""
        key = (Settings.load() if api_key is None else Settings.load(api_key=api_key or None)).key
        headers, self._timeout = {"Authorization": f"Bearer {key}"} if key else {}, timeout
        self._http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(timeout, connect=10.0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    @property
    def info(self) -> ModelInfo:
        return ModelInfo.model_validate_json(self._send("GET", "/model"))

    def upload(self, features: ArrayLike, *, rate: float | None = None, offset: float | None = None) -> str:
        """Store an array on the server, and return its id."""
        grid = {name: value for name, value in (("rate", rate), ("offset", offset)) if value is not None}
        reply = self._send("POST", "/features", content=to_npy(features), params=grid)
        return StoredFeatures.model_validate_json(reply).features_id

    def upload_file(self, path: Path, grid: TimeGrid | None = None) -> tuple[str, bool]:
        """Store an .npy file on `grid`, or a video, unless the server has it -> its id, and whether it was sent"""
        route = "/features" if grid else "/videos"
        with path.open("rb") as file:
            features_id = features_id_of(file, grid)
            with suppress(NotFoundError):
                self._send("GET", f"{route}/{features_id}")
                return features_id, False
            reply = self._send("POST", route, content=file, params=asdict(grid) if grid else {})
        return json.loads(reply)["features_id"], True

    def delete(self, features_id: str) -> None:
        self._send("DELETE", f"/features/{quote(features_id, safe='')}")

    def refine(
        self,
        features: ArrayLike | str,
        candidates: Iterable[Any],
        *,
        rate: float | None = None,
        offset: float | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        max_shift: float | None = None,
        progress: float = 0.0,
    ) -> Reply:
        """Tighten rough intervals: `Candidate`s, dicts of their fields, or (start, end, label) tuples."""
        fields = {"candidates": candidates, "tolerance": tolerance, "max_shift": max_shift, "progress": progress}
        request = parse(RefineRequest, {"rate": rate, "offset": offset, **fields})
        return Reply.model_validate_json(self._infer("/refine", features, request))

    def detect(
        self,
        features: ArrayLike | str,
        *,
        rate: float | None = None,
        offset: float | None = None,
        min_confidence: float | None = None,
        progress: float = 0.0,
    ) -> Reply:
        """Label a video from scratch. The most confident segment comes first."""
        fields = {"rate": rate, "offset": offset, "min_confidence": min_confidence, "progress": progress}
        return Reply.model_validate_json(self._infer("/detect", features, parse(DetectRequest, fields)))

    def records(self, features: ArrayLike | str | None = None, **options: Any) -> Timeline:
        """One timeline without overlaps. The options are those of `Refiner.records`."""
        request = parse(RecordsRequest, {name: value for name, value in options.items() if value is not None})
        return Timeline.model_validate_json(self._infer("/records", features, request))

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
                yield from map(JobResult.model_validate_json, lines)

    def cancel(self, job: str) -> JobStatus:
        return JobStatus.model_validate_json(self._send("POST", f"{_job_route(job)}/cancel"))

    def delete_job(self, job: str) -> None:
        self._send("DELETE", _job_route(job))

    def _infer(self, route: str, features: ArrayLike | str | None, request: FeatureFields) -> bytes:
        if features is None or isinstance(features, str):
            request.features_id = features
            return self._send("POST", route, json=request.model_dump())
        parts = {"request": (None, request.model_dump_json()), "features": ("features.npy", to_npy(features))}
        return self._send("POST", route, files=parts)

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
