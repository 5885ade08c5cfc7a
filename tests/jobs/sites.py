"""An API, workers and a Redis as real processes."""

import subprocess
import sys
from contextlib import ExitStack

import faulty
import numpy as np

import plr
from helpers import free_port, listening, program, started, until


class Site(ExitStack):
    def __init__(self, folder, model):
        super().__init__()
        self.folder, self.model, self.port, self._redis_port = folder, model, free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {"PLR_STORE": str(folder / "store"), "PLR_LEASE_SECONDS": "1", "CALLS": str(folder / "calls")}
        self.client = self.enter_context(plr.Client(self.url))
        (folder / "calls").touch()

    def spawn(self, *command, **options):
        process = self.enter_context(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options))
        self.callback(process.kill)
        return process

    def redis(self, password="p4ss/word"):
        """Keeps nothing on disk, so a restart is a wipe."""
        port = self._redis_port
        self.env["PLR_REDIS_URL"] = f"redis://:{password.replace('/', '%2F')}@127.0.0.1:{port}/0"
        options = ["--port", port, "--bind", "127.0.0.1", "--save", "", "--requirepass", password]
        process = self.spawn(program("redis-server"), *options, cwd=self.folder)
        until(lambda: listening(port))
        return process

    def api(self, model=None):
        return self._plr("serve", "--model", model or self.model, "--port", self.port)

    def worker(self, model=None):
        return self._plr("worker", "--model", model or self.model)

    def _plr(self, *arguments):
        log = self.enter_context((self.folder / "log").open("a"))
        run = started(*arguments, env=self.env, stderr=log, program=[sys.executable, faulty.__file__])
        process = self.enter_context(run)
        self.callback(process.kill)
        assert process.stdout.readline(), self.log
        return process

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def calls(self, rows=None):
        """The process id of each detection so far, on videos of this many rows."""
        lines = (map(int, line.split()) for line in (self.folder / "calls").read_text().splitlines())
        return [pid for pid, count in lines if rows in (None, count)]

    def open_gate(self):
        (self.folder / "calls.open").touch()

    def submit(self, lengths, **fields):
        stored = {rows: self.client.upload(features(rows)) for rows in set(lengths)}
        items = [{"id": index, "features_id": stored[rows], **fields} for index, rows in enumerate(lengths)]
        return self.client.submit(items, min_confidence=0.01).id

    def finish(self, job):
        """The job's results, having checked that every video has exactly one."""
        until(lambda: self.client.status(job).state == "done")
        status, results = self.client.status(job), list(self.client.results(job))
        assert [result.id for result in results] == list(range(status.total))
        assert (status.failed, status.succeeded) == tuple(sum(bool(r.error) == b for r in results) for b in (1, 0))
        return results


def features(rows):
    return np.random.default_rng(rows).standard_normal((rows, 16), np.float32)
