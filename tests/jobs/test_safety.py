import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from faulty import GATED
from sites import features

import plr
from helpers import npy, program, until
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


def test_a_body_that_falls_silent_gets_408_and_gives_up_its_place(demo, tmp_path, monkeypatch):
    monkeypatch.setattr("plr.server.guard._SILENCE_SECONDS", 0.2)
    server = Server(demo.model, "127.0.0.1", 0, Settings.load(store=tmp_path, max_requests=1))

    with server.in_background(), plr.Client(server.url, timeout=20) as client:
        line = first_line_without_sending_the_body(httpx.URL(server.url).port, "Content-Length: 9")

        assert "408" in line
        assert client.upload(features(4))
