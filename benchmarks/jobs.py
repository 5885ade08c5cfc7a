"""Batch jobs and the server under load, with real processes and default settings. Needs redis-server and Linux.

python benchmarks/jobs.py MODEL FEATURES [--parts rate status pickup load long] [--videos 5000]
"""

import argparse
import itertools
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import httpx
import numpy as np

import plr
from deployment import Deployment
from plr.core.grid import TimeGrid
from plr.inputs.kinds import ArrayRecording
from plr.schemas.jobs import JobResult
from plr.store.blobs import Blobs
from plr.store.ledger import Ledger


def megabytes(process, field="VmRSS"):
    return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) // 1024


def rate(site, paths, arguments):
    """The engine reads the same files. The worker is paused for its turns, as a machine's speed drifts."""
    refiner = plr.Refiner.load(site.model)
    refiner.warm_up()
    stored, worker = [site.client.upload(np.load(path)) for path in paths], site.worker()
    began, alone, memory = time.perf_counter(), [], {}
    job = site.submit(stored, arguments.videos)
    for poll in itertools.count():
        if (status := site.client.status(job)).state == "done":
            break
        memory[5 * status.succeeded // status.total] = megabytes(worker), megabytes(site.api)
        if poll % 10 == 0:
            worker.send_signal(signal.SIGSTOP)
            for _ in range(16):
                alone.append(timed(lambda: refiner.detect(np.load(paths[len(alone) % len(paths)]))) / 1000)
            worker.send_signal(signal.SIGCONT)
        time.sleep(1)
    ours, engine = status.succeeded / (time.perf_counter() - began - sum(alone)), 1 / np.mean(alone)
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


def long(site, _, __):
    """Ten hours at 7.5 rows a second, in float32 and the model's width. Pages of the mapped file are not counted."""
    info, rows, peak = site.client.info, 270_000, Counter()
    path, worker = site.store / "long.npy", site.worker()
    array = np.lib.format.open_memmap(path, "w+", np.float32, (rows, info.width))
    for first in range(0, rows, 10_000):
        array[first : first + 10_000] = np.random.default_rng(first).standard_normal((10_000, info.width), np.float32)
    array.flush()

    def watched(name, call):
        with ThreadPoolExecutor(1) as pool:
            began, running = time.perf_counter(), pool.submit(call)
            while not wait([running], 0.05).done:
                peak.update(Counter(API=megabytes(site.api, "RssAnon"), worker=megabytes(worker, "RssAnon")) - peak)
        print(f"  {name}: {time.perf_counter() - began:.1f} s; most MB so far {dict(peak)}", flush=True)
        return running.result()

    def label():
        job = site.submit([stored], 1)
        while (status := site.client.status(job)).state != "done":
            time.sleep(0.5)
        assert status.succeeded == 1

    print(f"{rows} rows, {path.stat().st_size // 2**20} MB")
    stored, _ = watched(
        "upload", lambda: site.client.upload_recording(ArrayRecording(path).on_grid(TimeGrid(info.rate, info.offset)))
    )
    starts = np.linspace(0, rows - 40, 10)
    watched("refine 10", lambda: site.client.refine(stored, (starts[:, None] + [0, 30]) / info.rate))
    watched("detect, as a job", label)


def timed(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - began)


def main():
    parts = {part.__name__: part for part in (rate, status, pickup, load, long)}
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
