"""Who may call, how many at once, and for how long. The first two are settled before any of a body is read."""

import asyncio
import ipaddress
import re
import time
from base64 import b64decode
from contextlib import AsyncExitStack, suppress
from hmac import compare_digest, digest

from anyio import move_on_after
from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plr.core.progress import Cancelled, cancellable
from plr.settings import Settings

PROBES = ("/health", "/ready")
# These say nothing about the model's classes or anyone's data.
_PUBLIC = re.compile(r"/(health|ready|docs|redoc|openapi\.json|(static-offline-docs|review)/[\w.-]+)?")
WEBHOOK_HEADER = "X-PLR-Webhook"
# The key, in a POST's scope, of an exit stack that closes when all its work is over.
AT_END = "plr.at_end"
# A body gives up its place once it falls this far behind the slowest pace, and sooner while no place is free.
_SLOWEST_BYTES_PER_SECOND, _LAG_SECONDS, _LAG_SECONDS_WHEN_FULL = 4096, 30, 5
# Their work is wanted even if the caller does not wait for the reply, as Label Studio does not after a second.
_NEVER_CANCELLED = ("/jobs", "/webhook")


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
        needs_place = scope["method"] == "POST" and not scope["path"].endswith("/cancel")
        if not self._places and (needs_place or scope["path"] == "/ready"):
            detail = "the server is busy; try again in a moment, or submit a job"
            return await _refusal(429 if needs_place else 503, detail, {"Retry-After": "1"})(scope, receive, send)
        if not needs_place:
            return await self._app(scope, receive, send)
        self._places -= 1
        try:
            await self._attend(scope, receive, send)
        except Cancelled:
            # For the log and the metrics, with nginx's status for this.
            await _refusal(499, "the caller hung up")(scope, receive, send)
        finally:
            self._places += 1

    async def _attend(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Hold the body to a pace, and then cancel the work if the caller hangs up before the reply."""
        lag_seconds, watcher = 0.0, None

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            if scope["path"] not in _NEVER_CANCELLED:
                cancelled.set()

        async def at_pace() -> Message:
            nonlocal lag_seconds, watcher
            while not watcher:
                if lag_seconds > (_LAG_SECONDS if self._places else _LAG_SECONDS_WHEN_FULL):
                    raise HTTPException(408, "the body came too slowly; send it again", {"Connection": "close"})
                began, message = time.monotonic(), None
                with move_on_after(1):
                    message = await receive()
                # A wait of more than that second is the server's own delay.
                lag_seconds += min(time.monotonic() - began, 1)
                if message:
                    lag_seconds = max(lag_seconds - len(message.get("body", b"")) / _SLOWEST_BYTES_PER_SECOND, 0)
                    watcher = None if message.get("more_body") else asyncio.create_task(watch())
                    return message
            return await receive()

        async def reply(message: Message) -> None:
            # What runs after the reply is not for the caller.
            if watcher:
                watcher.cancel()
            cancelled.clear()
            await send(message)

        with cancellable() as cancelled:
            async with AsyncExitStack() as scope[AT_END]:
                await self._app(scope, at_pace, reply)

    def _without_key(self, path: str, headers: Headers) -> JSONResponse | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = [headers.get("x-api-key", "").encode(), token.strip().encode() if scheme.lower() == "bearer" else b""]
        # Label Studio can only send a password.
        with suppress(ValueError):
            given.append(b64decode(token).partition(b":")[2] if scheme.lower() == "basic" else b"")
        if _PUBLIC.fullmatch(path) or any(compare_digest(text, self._key.encode()) for text in given):
            return None
        hook_key = headers.get(WEBHOOK_HEADER, "").encode()
        if path == "/webhook" and compare_digest(hook_key, webhook_key(self._key).encode()):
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
