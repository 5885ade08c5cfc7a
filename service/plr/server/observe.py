"""An id, a log line and metrics for each request."""

import logging
import re
import secrets
import time

from prometheus_client import Counter, Gauge, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plr.logs import request_id
from plr.server.guard import PROBES

log = logging.getLogger(__name__)

_REQUESTS = Counter("plr_requests", "Requests answered.", ["method", "route", "status"])
_SECONDS = Histogram("plr_request_seconds", "Time to the end of the reply.", ["route"])
_IN_FLIGHT = Gauge("plr_requests_in_flight", "Requests being answered.")


class Observe:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        name = given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else secrets.token_hex(8)
        request_id.set(name)
        status, began = 500, time.perf_counter()

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-ID"] = name
            await send(message)

        try:
            with _IN_FLIGHT.track_inprogress():
                return await self._app(scope, receive, marked)
        finally:
            # Only the route's pattern and known methods: a caller's own text may hold a secret, and never repeats.
            route, seconds = getattr(scope.get("route"), "path", "none"), time.perf_counter() - began
            method = scope["method"] if scope["method"] in ("GET", "POST", "DELETE") else "other"
            _REQUESTS.labels(method, route, status).inc()
            _SECONDS.labels(route).observe(seconds)
            if route not in (*PROBES, "/metrics") or status != 200:
                fields = {"method": method, "route": route, "status": status, "ms": round(1000 * seconds, 1)}
                log.info("request", extra=fields)
