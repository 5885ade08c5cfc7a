"""Each command and route, on a small and a large input, to show which is the slowest."""

import subprocess
import time

import httpx
import numpy as np
import pandas as pd

from deployment import PLR, Deployment
from plr.cli.terminal import print_table
from plr.core.annotations import Segment, Video
from plr.inputs.arrays import to_npy
from workloads import CLASSES, GRID, write_annotations

# Rows of one video, its candidates, videos of 100 labels, and samples of a signal.
SIZES = {"small": (300, 10, 2, 3000), "large": (100_000, 10_000, 1000, 1_000_000)}


def _timed(calls):
    seconds = {}
    for name, call in calls.items():
        began = time.perf_counter()
        call()
        seconds[name] = time.perf_counter() - began
    return seconds


def _commands(work, site, size):
    rows, candidates, videos, samples = SIZES[size]
    (folder := work.folder / f"survey-{size}").mkdir()
    for name in ("features", "signals"):
        (folder / name).mkdir()
    np.save(folder / "features" / "v.npy", work.features(rows, "small"))
    signal = pd.DataFrame(work.rng.normal(size=(samples, 6)).round(4), columns=list("abcdef"))
    signal.assign(time_s=np.arange(samples) / 50).to_csv(folder / "signals" / "s.csv", index=False)

    def labels(rows, count):
        return Video([Segment(*span, str(work.rng.choice(CLASSES)), 0.5) for span in work.candidates(rows, count)])

    write_annotations(folder / "rough.csv", {"v": labels(rows, candidates)})
    for name in ("truth.csv", "found.json"):
        write_annotations(folder / name, {str(video): labels(3000, 100) for video in range(videos)})
    model = f"--model {site.model} --features features --out out.json"
    lines = {
        "doctor": f"doctor --model {site.model}",
        "convert to ActivityNet": "convert truth.csv out.json",
        "convert to Label Studio": "convert truth.csv studio.json --to label-studio --fps 30",
        "convert from Label Studio": "convert studio.json out.csv --fps 30",
        "convert to ELAN": "convert truth.csv elan --to elan",
        "convert from ELAN": "convert elan out.csv",
        "evaluate": "evaluate truth.csv found.json",
        "extract, a signal": "extract signals --out extracted",
        "refine": f"refine rough.csv {model}",
        "detect": f"detect {model}",
        "records": f"records {model}",
        "jobs submit --out": f"jobs submit features --out out.json --url {site.url}",
        "jobs status": f"jobs status --url {site.url}",
    }

    def run(line):
        return lambda: subprocess.run([*PLR, *line.split()], cwd=folder, check=True, capture_output=True)

    return _timed({f"plr {name}": run(line) for name, line in lines.items()})


def _routes(work, site, size):
    rows, count, videos, _ = SIZES[size]
    content, candidates, got = to_npy(work.features(rows, "small")), work.candidates(rows, count), {}
    chances = np.eye(1 + len(CLASSES))[work.rng.integers(1 + len(CLASSES), size=rows // 30).repeat(30)].tolist()
    with httpx.Client(base_url=site.url, timeout=600) as http:

        def call(route, parts=dict):
            method, path, *_ = route.split()
            return route, lambda: got.update(
                {path: http.request(method, path.format(**ids()), **parts()).raise_for_status()}
            )

        def ids():
            known = {"features_id": ("/features", "features_id"), "job": ("/jobs", "id")}
            return {name: got[path].json()[key] for name, (path, key) in known.items() if path in got}

        def stored(**fields):
            return lambda: {"json": {"features_id": ids()["features_id"], **fields}}

        def job():
            return {"json": {"items": [{"id": n, "features_id": "none"} for n in range(10 * videos)]}}

        def reviewed():
            segments = got["/refine"].json()["segments"]
            decisions = [{"state": "accepted", "start": s["start"], "end": s["end"]} for s in segments]
            return {
                "json": {
                    "format": "csv",
                    "videos": [{"result": {"id": "v", "segments": segments}, "decisions": decisions}],
                }
            }

        calls = [
            *map(call, ("GET /health", "GET /ready", "GET /model", "GET /metrics", "GET /")),
            call("POST /features", lambda: {"content": content}),
            call("GET /features/{features_id}"),
            call("POST /refine", stored(candidates=candidates)),
            call("POST /detect", stored()),
            call("POST /records", stored()),
            call(
                "POST /records of posteriors",
                lambda: {"json": {"posteriors": [{"values": chances, "hop": 1 / GRID.rate}]}},
            ),
            call("POST /download", reviewed),
            call("DELETE /features/{features_id}"),
            call("POST /jobs", job),
            call("GET /jobs/{job}"),
            call("POST /jobs/{job}/cancel"),
            call("GET /jobs/{job}/results"),
            call("DELETE /jobs/{job}"),
        ]
        return _timed(dict(calls))


def survey(work, _):
    with Deployment(work.model("small"), redis=False) as site:
        small, large = (_commands(work, site, size) | _routes(work, site, size) for size in SIZES)
    print_table(["seconds", *SIZES], [[name, f"{small[name]:.3f}", f"{large[name]:.3f}"] for name in small])
