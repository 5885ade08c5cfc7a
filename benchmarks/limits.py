"""The costliest bodies within the limits, against a server with 3 GB of memory. Linux only.

python benchmarks/limits.py MODEL [--at-once 32] [--cap AS|DATA] [CASE...]
"""

import argparse
import itertools
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

MB, CAP = 2**20, 3 * 2**30
MOST_BYTES, MOST_VALUES = 128 * MB - 1000, 16 * MB - 1000
SEGMENT = dict.fromkeys(("start", "confidence", "mie", "weight", "start_std", "end_std"), 0.5)
SEGMENT |= {"id": 1, "end": 2, "label": "a", "predicted_label": "a", "original": {"start": 0, "end": 2}}
DECISION = {"state": "accepted", "start": 1, "end": 2}


def filled(frame, part, most=MOST_VALUES):
    """`frame` with as many of `part` in place of its * as the limits allow. A # in `part` becomes its number."""
    values = 1 + sum(part.count(mark) * count for mark, count in {",": 1, '"': 1, "[": 9, "{": 9}.items())
    count = min(most, MOST_VALUES // values, MOST_BYTES // (len(part.replace("#", "ffffff").encode()) + 1))
    parts = (part.replace("#", f"{n:x}") for n in range(count)) if "#" in part else itertools.repeat(part, count)
    return frame.replace("*", ",".join(parts)).encode()


def cases(width):
    row = json.dumps(np.random.default_rng(0).standard_normal(width).tolist())
    job, notes = '{"items":[*]}', '{"items":[{"id":1,"features_id":"a","notes":%s}]}'
    item = '{"id":"#","features_id":"a","candidates":%s}'
    video = json.dumps({"result": {"id": "#", "segments": [SEGMENT] * 100}, "decisions": [DECISION] * 100})
    setup = '{"project":1,"label_config":"","tasks":[*]}'
    return {
        "floats": ("/refine", '{"candidates":[[1,2]],"features":[*]}', row),
        "floats-30mb": ("/refine", '{"candidates":[[1,2]],"features":[*]}', row, 30 * MB // len(row)),
        "zeros": ("/refine", '{"candidates":[[1,2]],"features":[*]}', f"[{','.join('0' * width)}]"),
        "one-row": ("/detect", '{"features":[[*]]}', "1000000"),
        "empty-rows": ("/detect", '{"features":[*]}', "[]"),
        "nested": ("/detect", '{"features":[*]}', "[[[[[[[[0]]]]]]]]"),
        "unknown-keys": ("/refine", "{*}", '"#":0.5'),
        "bad-candidates": ("/refine", '{"candidates":[*]}', "{}"),
        "long-label": ("/refine", '{"candidates":[[1,2,"*"]]}', "ab " * 1000),
        "policy": ("/records", '{"policy":{*}}', '"#":0.5'),
        "habits": ("/records", '{"policy":{"habits":{*}}}', '"#":{"count":1,"seconds":1,"spread":1}'),
        "posteriors": ("/records", '{"classes":["a","b"],"posteriors":[{"values":[*]}]}', "[1,0]"),
        "text-posteriors": ("/records", '{"posteriors":[{"values":[["%s",*]]}]}' % ("a" * 900), "0.5"),
        "bad-items": ("/jobs", job, "{}"),
        "items": ("/jobs", job, item % json.dumps([{"start": 1.5, "end": 2.5, "label": "a"}] * 6), 100_000),
        "pairs": ("/jobs", job, item % json.dumps([[1, 2]] * 1000)),
        "notes": ("/jobs", notes % "[*]", "0.5"),
        "note-keys": ("/jobs", notes % "{*}", '"#":0.5'),
        "wide-text": ("/jobs", notes % "[*]", f'"😀{"a" * 100_000}"'),
        "wide-items": ("/jobs", job, f'{{"id":"#","features_id":"a","notes":"😀{"a" * 15_000_000}"}}'),
        "note-items": ("/jobs", job, f'{{"id":"#","features_id":"a","notes":[{"0.5," * 4_000_000}0]}}'),
        "empty-videos": ("/download", '{"format":"csv","videos":[*]}', "{}"),
        "download": ("/download", '{"format":"label-studio","fps":30,"videos":[*]}', video),
        "download-csv": ("/download", '{"format":"csv","videos":[*]}', video),
        "tasks": ("/predict", setup, json.dumps({"id": 1, "data": {}, "annotations": [{}] * 1000})),
    }


def measure(model, cap, at_once, route, body):
    def limit():
        resource.setrlimit(getattr(resource, f"RLIMIT_{cap}"), (CAP, CAP))

    def post(_):
        parts = (body[first : first + MB] for first in range(0, len(body), MB))
        return httpx.post(url + route, content=parts, headers={"Content-Length": str(len(body))}, timeout=None)

    command = [sys.executable, "-m", "plr", "serve", "--model", model, "--port", "0"]
    with TemporaryDirectory() as store, ThreadPoolExecutor(at_once) as pool, httpx.Client(timeout=60) as http:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True, "preexec_fn": limit}
        server = subprocess.Popen(command, env=os.environ | {"PLR_STORE": store}, **options)
        try:
            url, began = server.stdout.readline().split()[-1], time.monotonic()
            posts, waits = [pool.submit(post, number) for number in range(at_once)], []
            while not waits or not all(each.done() for each in posts):
                waits.append(http.get(f"{url}/health").raise_for_status().elapsed.total_seconds())
                time.sleep(0.05)
            peaks = dict(re.findall(r"(VmPeak|VmHWM):\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text()))
            return (
                f"{dict(Counter(each.result().status_code for each in posts))} in {time.monotonic() - began:.1f} s, "
                f"resident {int(peaks['VmHWM']) >> 10} MB, mapped {int(peaks['VmPeak']) >> 10} MB, "
                f"/health within {max(waits):.1f} s: {posts[0].result().text[:70]!r}"
            )
        except httpx.HTTPError as error:
            return f"FAILED: {error!r}"
        finally:
            server.kill()
            server.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--cap", choices=("AS", "DATA"), default="AS")
    given = parser.parse_intermixed_args()
    manifest = json.loads(Path(given.model, "manifest.json").read_text())
    for name, (route, *recipe) in cases(manifest["width"]).items():
        if name in given.names or not given.names:
            body = filled(*recipe)
            print(
                name, f"{len(body) >> 20} MB:", measure(given.model, given.cap, given.at_once, route, body), flush=True
            )
