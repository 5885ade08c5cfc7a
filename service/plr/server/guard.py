"""Who may call, and how many at once. Both are settled before any of a body is read."""

import asyncio
import ipaddress
import re
from base64 import b64decode
from contextlib import suppress
from hmac import compare_digest, digest

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plr.settings import Settings

PROBES = ("/health", "/ready")
# These say nothing about the model's classes or anyone's data.
_PUBLIC = re.compile(r"/(health|ready|docs|redoc|openapi\.json|(static-offline-docs|review)/[\w.-]+)?")
WEBHOOK_HEADER = "X-PLR-Webhook"
# A body that sends nothing for this long gives up its place.
_SILENCE_SECONDS = 30


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def webhook_key(key: str) -> str:
    """Opens that one route. Label Studio shows a webhook's headers to all of a project's members."""
    return digest(key.encode(), b"webhook", "sha256").hex()


def _refusal(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._key, self._places = app, settings.key, settings.max_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if refusal := self._without_key(scope["path"], headers) if self._key else _from_elsewhere(headers):
            return await refusal(scope, receive, send)
        # Whoever fills the server must not be able to stop others from looking at it, or from cancelling.
        if scope["method"] != "POST" or scope["path"].endswith("/cancel"):
            return await self._app(scope, receive, send)
        if not self._places:
            busy = _refusal(429, "the server is busy; try again in a moment, or submit a job", {"Retry-After": "1"})
            return await busy(scope, receive, send)

        async def in_time() -> Message:
            try:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    return await receive()
            except TimeoutError:
                raise HTTPException(408, f"the body paused for {_SILENCE_SECONDS} s; send it again") from None

        self._places -= 1
        try:
            return await self._app(scope, in_time, send)
        finally:
            self._places += 1

    def _without_key(self, path: str, headers: Headers) -> JSONResponse | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = [headers.get("x-api-key", "").encode(), token.strip().encode() if scheme.lower() == "bearer" else b""]
        # Label Studio can only send a password.
        with suppress(ValueError):
            given.append(b64decode(token).partition(b":")[2] if scheme.lower() == "basic" else b"")
        if _PUBLIC.fullmatch(path) or any(compare_digest(text, self._key.encode()) for text in given):
            return None
        if path == "/webhook" and compare_digest(
            headers.get(WEBHOOK_HEADER, "").encode(), webhook_key(self._key).encode()
        ):
            return None
        detail = "the API key is missing or wrong; send the server's PLR_API_KEY as 'Authorization: Bearer KEY'"
        return _refusal(401, detail, {"WWW-Authenticate": "Bearer"})


def _from_elsewhere(headers: Headers) -> JSONResponse | None:
    """Any web page can make a browser call a loopback port: from its own origin, or under its own name."""
    host = headers.get("host", "localhost")
    if not is_loopback(re.sub(r":\d*$", "", host).strip("[]")):
        return _refusal(403, "with no API key, the server answers only to localhost or its address; set PLR_API_KEY")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return _refusal(403, "with no API key, the server refuses pages of other origins; set PLR_API_KEY")
    return None
