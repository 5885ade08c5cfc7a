"""A client for `plr serve`, with the same calls and replies as `Refiner`."""

from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import quote

import httpx
from numpy.typing import ArrayLike

from plr.core.errors import InputError, NotFoundError, PlrError
from plr.formats.features import to_npy
from plr.schemas import (
    DEFAULT_TOLERANCE,
    DetectRequest,
    FeatureFields,
    ModelInfo,
    Problem,
    RefineRequest,
    Reply,
    StoredFeatures,
    parse,
)


class Client:
    """Wherever a call takes features, it also takes the id that `upload` returned."""

    def __init__(self, url: str = "http://127.0.0.1:8000", *, timeout: float = 600.0) -> None:
        self._http = httpx.Client(base_url=url, timeout=httpx.Timeout(timeout, connect=10.0))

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
        return self._infer("/refine", features, parse(RefineRequest, {"rate": rate, "offset": offset, **fields}))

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
        return self._infer("/detect", features, parse(DetectRequest, fields))

    def _infer(self, route: str, features: ArrayLike | str, request: FeatureFields) -> Reply:
        if isinstance(features, str):
            request.features_id = features
            reply = self._send("POST", route, json=request.model_dump())
        else:
            parts = {"request": (None, request.model_dump_json()), "features": ("features.npy", to_npy(features))}
            reply = self._send("POST", route, files=parts)
        return Reply.model_validate_json(reply)

    def _send(self, method: str, route: str, **content: Any) -> bytes:
        try:
            response = self._http.request(method, route, **content)
        except httpx.TransportError as error:
            where = self._http.base_url.copy_with(userinfo=b"")
            raise PlrError(f"no answer from {where} ({error}); check that plr serve runs there") from error
        if response.is_success:
            return response.content
        try:
            detail = parse(Problem, response.content).detail
        except InputError:
            detail = f"the server answered {response.status_code} {response.reason_phrase}"
        if response.is_client_error:
            raise (NotFoundError if response.status_code == 404 else InputError)(detail)
        raise PlrError(detail)
