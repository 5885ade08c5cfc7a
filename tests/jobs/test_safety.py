import asyncio
import json
import select
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from anyio import to_thread
from fastapi import Response
from faulty import GATED
from sites import features

import plr
from helpers import npy, program, until
from plr.core.progress import check_cancelled
from plr.server.guard import Guard
from plr.server.server import Server
from plr.settings import Settings

KEY = "k3y-of-the-team"


def first_line_without_sending_the_body(port, *headers):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall("\r\n".join(["POST /features HTTP/1.1", "Host: localhost", *headers, "", ""]).encode())
        return connection.makefile().readline()


def test_keys_sizes_and_admission_are_checked_before_the_body_and_logged_without_secrets(site, monkeypatch):
    site.env |= {"PLR_API_KEY": KEY, "PLR_MAX_REQUESTS": "1"}
    api, keyed = site.api(), {"X-API-Key": KEY}
    http = site.enter_context(httpx.Client(base_url=site.url, timeout=60))
    monkeypatch.setenv("PLR_API_KEY", KEY)
    client = site.enter_context(plr.Client(site.url))

    for route in ("/model", "/jobs", "/metrics", f"/jobs/{KEY}?key={KEY}"):
        assert http.get(route, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert [http.get(route).status_code for route in ("/health", "/ready", "/docs")] == [200] * 3
    assert client.info.classes[0] not in http.get("/openapi.json").text
    assert http.get("/model", headers=keyed | {"Host": "labels.example"}).status_code == 200
    with pytest.raises(plr.PlrError, match="PLR_API_KEY"):
        site.client.jobs()
    assert "401" in first_line_without_sending_the_body(site.port, "Content-Length: 9")
    assert "413" in first_line_without_sending_the_body(site.port, f"X-API-Key: {KEY}", f"Content-Length: {2**40}")

    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(client.detect, features(GATED))
        until(site.calls)
        patient = pool.submit(client.detect, features(40))
        busy = http.post("/features", content=npy(features(4)), headers=keyed | {"X-Request-ID": "mine-1"})
        assert "429" in first_line_without_sending_the_body(site.port, f"X-API-Key: {KEY}", "Content-Length: 9")
        metrics = http.get("/metrics", headers=keyed).text
        site.open_gate()
        assert patient.result().model == slow.result().model
    api.terminate()
    api.wait(60)

    assert (busy.status_code, busy.headers["retry-after"], busy.headers["x-request-id"]) == (429, "1", "mine-1")
    assert 'plr_requests_total{method="GET",route="/model",status="200"} 2' in metrics
    lines = [json.loads(line) for line in site.log.splitlines()]
    assert [line["status"] for line in lines if line.get("request_id") == "mine-1"] == [429]
    assert KEY not in site.log + metrics


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://labels.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "labels.example:8000", "Origin": "http://labels.example:8000"}, 403),
        ({"Host": "127.0.0.1.labels.example"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
    ids=str,
)
def test_without_a_key_only_the_servers_own_pages_may_call(http, headers, status):
    assert http.post("/features", content=npy(features(4)), headers=headers).status_code == status
    assert http.get("/jobs", headers=headers).status_code == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_another_address_needs_a_key(cli, host):
    assert "set PLR_API_KEY" in cli("serve", "--model", "never-opened", "--host", host).error


@pytest.mark.parametrize(("name", "value"), [("PLR_API_KEY", "s3cr3t word"), ("PLR_REDIS_URL", "redis://:s3cr3t/x@h")])
def test_a_bad_secret_is_named_but_not_shown(cli, monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    error = cli("serve", "--model", "never-opened").error

    assert name in error
    assert "s3cr3t" not in error


def test_generated_requests_cause_no_server_error(site):
    site.api()
    site.finish(site.submit([40]))
    options = ["--checks=not_a_server_error", "--seed=1", "--max-examples=15", "--phases=examples,fuzzing"]

    result = subprocess.run(
        [program("schemathesis"), "run", f"{site.url}/openapi.json", *options],
        capture_output=True,
        text=True,
        cwd=site.folder,
    )

    assert result.returncode == 0, result.stdout
    assert "traceback" not in site.log


def begin_post(port, route, length, kind="application/json"):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    head = f"POST {route} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", f"Content-Type: {kind}", "", ""
    connection.sendall("\r\n".join(head).encode())
    return connection


def post(port, route, content, kind="application/json"):
    """-> the connection, with the reply unread"""
    connection = begin_post(port, route, len(content), kind)
    connection.sendall(content)
    return connection


def status_of(connection):
    with connection, connection.makefile() as reply:
        return int(reply.readline().split()[1])


def detect_body(rows):
    return json.dumps({"features": features(rows).tolist()}).encode()


@pytest.mark.parametrize(("limit", "places"), [("_LAG_SECONDS", 2), ("_LAG_SECONDS_WHEN_FULL", 1)])
def test_a_body_that_drips_or_stops_gives_up_its_place_and_a_steady_one_does_not(
    demo, tmp_path, monkeypatch, limit, places
):
    monkeypatch.setattr(f"plr.server.guard.{limit}", 0.5)
    server = Server(demo.model, "127.0.0.1", 0, Settings.load(store=tmp_path, max_requests=places))
    port, content = httpx.URL(server.url).port, npy(features(200))

    with server.in_background():
        dripping = begin_post(port, "/features", 100)
        ready = httpx.get(f"{server.url}/ready").status_code
        with suppress(ConnectionError):
            while not select.select([dripping], [], [], 0.1)[0]:
                dripping.sendall(b" ")
        assert status_of(dripping) == 408
        assert status_of(begin_post(port, "/refine", 100)) == 408
        steady = begin_post(port, "/features", len(content))
        for first in range(0, len(content), 1000):
            time.sleep(0.06)
            steady.sendall(content[first : first + 1000])
        assert status_of(steady) == 200

    assert ready == (503 if places == 1 else 200)


def test_large_json_bodies_wait_for_memory_while_small_ones_pass(site):
    site.env["PLR_MAX_JSON_MB"] = "20"
    site.api()
    large = detect_body(GATED).ljust(19 * 2**20)
    form = b'--x\r\nContent-Disposition: form-data; name="request"\r\n\r\n%s\r\n--x--\r\n' % large

    first = post(site.port, "/detect", large)
    until(site.calls)
    waiting = post(site.port, "/detect", large), post(site.port, "/detect", form, "multipart/form-data; boundary=x")
    post(site.port, "/detect", large).close()
    until(lambda: '"status": 499' in site.log or '"status": 400' in site.log or len(site.calls()) > 1)
    assert site.client.detect(features(40)).model
    assert len(site.calls(GATED)) == 1
    site.open_gate()

    assert [status_of(connection) for connection in (first, *waiting)] == [200] * 3


def test_waiting_work_is_dropped_when_its_caller_hangs_up(site):
    site.api()
    running = [post(site.port, "/detect", detect_body(GATED)) for _ in range(4)]
    until(lambda: len(site.calls()) == 4)

    abandoned = [post(site.port, "/detect", detect_body(40)) for _ in range(5)]
    until(lambda: "plr_requests_in_flight 10" in httpx.get(f"{site.url}/metrics").text)
    for connection in abandoned:
        connection.close()
    httpx.get(f"{site.url}/health")
    site.open_gate()

    assert [status_of(connection) for connection in running] == [200] * 4
    until(lambda: site.log.count('"route": "/detect"') == 9)
    assert not site.calls(40)
    assert site.log.count('"status": 499') == 5
    assert "traceback" not in site.log.lower()


@pytest.mark.parametrize(
    ("route", "replied", "finishes"),
    [("/detect", False, False), ("/detect", True, True), ("/jobs", False, True), ("/webhook", False, True)],
)
def test_a_hang_up_spares_a_job_a_webhook_and_work_after_the_reply(route, replied, finishes):
    messages, finished = [{"type": "http.disconnect"}, {"type": "http.request"}], []

    async def receive():
        return messages.pop()

    async def app(scope, receive, send):
        await receive()
        for _ in range(10):
            await asyncio.sleep(0)
        if replied:
            await Response()(scope, receive, send)
        await to_thread.run_sync(check_cancelled)
        finished.append(route)

    scope = {"type": "http", "method": "POST", "path": route, "headers": []}
    asyncio.run(Guard(app, Settings.load())(scope, receive, lambda message: asyncio.sleep(0)))

    assert bool(finished) == finishes
