import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import pytest

from helpers import until
from plr.store.blobs import Blobs

MB, ID = 2**20, "0123456789abcdef" * 2
# Stops in the middle of an upload until its standard input closes.
WRITER = """
import io, sys
from plr.store.blobs import Blobs

class Paused(io.BytesIO):
    def read(self, size=-1):
        if self.tell():
            sys.stdin.read()
        return super().read(size)

Blobs(sys.argv[1]).write(sys.argv[2], Paused(bytes(11 * 2**20)))
"""


def begin_upload(store, key):
    writer = subprocess.Popen([sys.executable, "-c", WRITER, store, key], stdin=subprocess.PIPE)
    until((store / f"{key}#1").exists)
    return writer


def test_an_upload_in_progress_in_another_process_is_not_cleaned_away(tmp_path):
    with begin_upload(tmp_path, key := f"features/{ID}.npy") as writer:
        Blobs(str(tmp_path)).delete_unfinished()

    assert writer.returncode == 0
    assert Blobs(str(tmp_path)).read(key) == bytes(11 * MB)


def test_what_killed_uploads_left_is_deleted_at_start_up_and_later(site):
    def kill_upload(key):
        with begin_upload(store, key) as writer:
            writer.kill()

    store, site.env["PLR_LEASE_SECONDS"] = site.folder / "store", "0.1"
    kill_upload(f"features/{ID}.npy")
    (persons := store / "features" / "take#1").touch()

    site.api()
    until(lambda: not (store / f"features/{ID}.npy#1").exists(), 20)
    kill_upload(f"videos/{ID}/file")

    until(lambda: list(store.rglob("*#*")) == [persons], 20)


class SlowBucket(BaseHTTPRequestHandler):
    """As much of S3 as one object needs, behind a link that is too slow for several parts at once."""

    protocol_version = "HTTP/1.1"

    def answer(self, content=b"", length=None):
        self.send_response(200)
        self.send_header("Content-Length", length or len(content))
        self.send_header("ETag", '"a"')
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(content)

    def stall(self):
        """Until the caller hangs up."""
        self.rfile.read()

    def do_GET(self):
        if "Range" not in self.headers:
            self.answer(length=8)
            for _ in range(1 if "stalled" in self.path else 8):
                time.sleep(0.1)
                self.wfile.write(b"a")
        if "stalled" in self.path or "Range" in self.headers:
            self.stall()

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.parts, self.server.crowded = {}, False
        self.answer(b"<Result><UploadId>1</UploadId><ETag>a</ETag></Result>")

    def do_PUT(self):
        self.server.parts[self.path] = "in flight"
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(0.1)
        self.server.crowded |= list(self.server.parts.values()).count("in flight") > 1
        if self.server.crowded:
            self.stall()
        else:
            self.server.parts[self.path] = "taken"
            self.answer()

    def do_DELETE(self):
        self.answer()

    def handle(self):
        with suppress(ConnectionError):
            super().handle()


@pytest.fixture
def bucket(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowBucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "AWS_ALLOW_HTTP": "true"}
        keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "secret"}
        for name, value in (endpoint | keys | {"AWS_READ_TIMEOUT": "400ms"}).items():
            monkeypatch.setenv(name, value)
        yield server
        server.shutdown()
        os.environ.pop("AWS_TIMEOUT", None)


def test_a_slow_object_is_read_and_a_stalled_one_fails(bucket):
    blobs = Blobs("s3://labels/team")

    with blobs.open("slow") as file:
        assert file.tell() == 8
    with pytest.raises(TimeoutError), blobs.open("stalled"):
        pass


def test_a_link_too_slow_for_several_parts_at_once_takes_them_one_by_one(bucket):
    assert Blobs("s3://labels/team").write("large", BytesIO(bytes(11 * MB)))
