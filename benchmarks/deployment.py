"""A server, and optionally Redis and workers, as real processes with default settings."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import plr

PLR = (sys.executable, "-m", "plr")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


class Deployment(ExitStack):
    def __init__(self, model, *, redis=True):
        super().__init__()
        self.model, self.store = model, Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.env = os.environ | {"PLR_STORE": str(self.store)}
        if redis:
            port = free_port()
            self.env["PLR_REDIS_URL"] = f"redis://127.0.0.1:{port}/0"
            self.spawn(
                "redis-server", "--port", port, "--bind", "127.0.0.1", "--appendonly", "yes", "--dir", self.store
            )
        self.api, line = self.spawn(*PLR, "serve", "--model", model, "--port", "0")
        self.url = line.split()[-1]
        self.client = self.enter_context(plr.Client(self.url))

    def start(self, *command, stdout=subprocess.DEVNULL):
        process = subprocess.Popen(command, env=self.env, text=True, stdout=stdout, stderr=subprocess.DEVNULL)
        self.enter_context(process)
        self.callback(process.terminate)
        return process

    def spawn(self, *command):
        """-> the process, and the first line that it prints"""
        process = self.start(*command, stdout=subprocess.PIPE)
        return process, process.stdout.readline()

    def worker(self):
        return self.spawn(*PLR, "worker", "--model", self.model)[0]

    def submit(self, stored, count):
        return self.client.submit([{"id": n, "features_id": stored[n % len(stored)]} for n in range(count)]).id
