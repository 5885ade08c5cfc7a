"""Batch jobs and the server under load, with real processes and default settings. Needs redis-server and Linux.

python benchmarks/jobs.py MODEL FEATURES [--parts rate status pickup load] [--videos 5000]
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np

import plr
from plr.job_schemas import JobResult
from plr.jobs.blobs import Blobs
from plr.jobs.ledger import Ledger


class Deployment(ExitStack):
    def __init__(self, model):
        super().__init__()
        self.model, self.store = model, Path(self.enter_context(tempfile.TemporaryDirectory()))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = str(listener.getsockname()[1])
        self.env = os.environ | {"PLR_STORE": str(self.store), "PLR_REDIS_URL": f"redis://127.0.0.1:{port}/0"}
        self.spawn("redis-server", "--port", port, "--bind", "127.0.0.1", "--appendonly", "yes", "--dir", self.store)
        self.api, line = self.spawn(sys.executable, "-m", "plr", "serve", "--model", model, "--port", "0")
        self.url = line.split()[-1]
        self.client = self.enter_context(plr.Client(self.url))

    def spawn(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = self.enter_context(subprocess.Popen(command, env=self.env, text=True, **pipes))
        self.callback(process.kill)
        return process, process.stdout.readline()

    def worker(self):
        return self.spawn(sys.executable, "-m", "plr", "worker", "--model", self.model)[0]

    def submit(self, stored, count):
        return self.client.submit([{"id": n, "features_id": stored[n % len(stored)]} for n in range(count)]).id


def megabytes(process, field="VmRSS"):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) // 1024


def rate(site, paths, arguments):
    """The engine is timed just before and just after the job, reading the same files."""
    refiner = plr.Refiner.load(site.model)
    refiner.warm_up()

    def in_process(count=arguments.videos // 10):
        began = time.perf_counter()
        for number in range(count):
            refiner.detect(np.load(paths[number % len(paths)]))
        return count / (time.perf_counter() - began)

    stored, worker = [site.client.upload(np.load(path)) for path in paths], site.worker()
    before, began, memory = in_process(), time.perf_counter(), {}
    job = site.submit(stored, arguments.videos)
    while (status := site.client.status(job)).state != "done":
        memory[5 * status.succeeded // status.total] = megabytes(worker), megabytes(site.api)
        time.sleep(0.5)
    ours = status.succeeded / (time.perf_counter() - began)
    engine = (before + in_process()) / 2
    print(f"{status.succeeded} videos: {ours:.1f} a second; the engine alone {engine:.1f}; {ours / engine:.0%}")
    print("  MB of the worker and the API, at the end of each fifth:", *memory.values())


def status(site, paths, _):
    """The outcomes are written straight to the ledger, which is quicker than running 100,000 videos."""
    began = time.perf_counter()
    name = site.submit([site.client.upload(np.load(paths[0]))], 100_000)
    print(f"100,000 items: submitted in {time.perf_counter() - began:.1f} s")
    blobs = Blobs(str(site.store))
    ledger, write = Ledger(blobs), blobs.write
    blobs.write = lambda *given, **options: write(*given, **options | {"durable": False})
    job = ledger.job(name)
    for index in range(99_900):
        ledger.publish(job, index, JobResult(id=index, segments=[]))
        # As a worker's sweep does.
        if index % 2000 == 1999 or index == 99_899:
            ledger.next_items(job)
    times = [timed(site.client.status, name) for _ in range(21)]
    done = site.client.status(name).succeeded
    print(f"  status with {done} done: median {np.median(times):.0f} ms, most {max(times):.0f}")


def pickup(site, paths, _):
    """From the kill until another worker marks its attempt at the same video."""
    first = site.worker()
    features = np.load(paths[0])
    site.submit([site.client.upload(np.tile(features, (60_000 // len(features) + 1, 1)))], 1)
    while not any(site.store.glob("work/*/attempts/0.0")):
        time.sleep(0.005)
    first.kill()
    began = time.perf_counter()
    site.worker()
    while not any(site.store.glob("work/*/attempts/0.1")):
        time.sleep(0.05)
    print(f"a killed worker's video was picked up after {time.perf_counter() - began:.1f} s")


def load(site, paths, arguments):
    end, uploads = time.monotonic() + arguments.seconds, [path.read_bytes() for path in paths]

    def caller(number):
        answers = Counter()
        with httpx.Client(base_url=site.url, timeout=120) as http:
            while time.monotonic() < end:
                parts = {"request": '{"candidates": [{"start": 1, "end": 4}]}'} if number % 2 else {}
                route, files = "/refine" if parts else "/detect", {"features": uploads[number % len(uploads)]}
                reply = http.post(route, files=files, data=parts)
                answers[reply.status_code] += 1
                time.sleep(int(reply.headers.get("retry-after", 0)))
        return answers

    with ThreadPoolExecutor(64) as pool, httpx.Client(base_url=site.url) as http:
        callers, times = pool.map(caller, range(64)), []
        while time.monotonic() < end:
            times.append(timed(lambda: http.get("/health").raise_for_status()))
            time.sleep(0.1)
        print(f"64 clients for {arguments.seconds} s:", dict(sum(callers, Counter())))
    print(f"  /health: median {np.median(times):.0f} ms, most {max(times):.0f}; peak {megabytes(site.api, 'VmHWM')} MB")


def timed(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - began)


def main():
    parts = {part.__name__: part for part in (rate, status, pickup, load)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("features", type=Path, help="a folder of .npy files, which are used in turn")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--videos", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    for name in arguments.parts:
        with Deployment(arguments.model) as site:
            parts[name](site, sorted(arguments.features.glob("*.npy")), arguments)


if __name__ == "__main__":
    main()
