"""HTTP, the command line and jobs, as real processes."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import httpx
import numpy as np

import plr
from deployment import PLR, Deployment, free_port
from plr.core.annotations import Segment, Video
from plr.inputs.arrays import to_npy
from workloads import WIDTHS, in_turns, show, write_annotations

_REFERENCE_EVALUATOR = """
import json, sys
import numpy as np
exec(open(sys.argv[1]).read().replace("np.float)", "float)"))  # NumPy has dropped that name
truth, results = json.load(open(sys.argv[2]))["database"], json.load(open(sys.argv[3]))["results"]
ids = {s["label"]: s["label_id"] for video in truth.values() for s in video["annotations"]}
rows = [(video, *s["segment"], ids[s["label"]], s["score"]) for video, found in results.items() for s in found]
columns = dict(zip(("video-id", "t-start", "t-end", "label", "score"), map(np.array, zip(*rows))))
print(100 * ANETdetection(sys.argv[2], "test", np.linspace(0.3, 0.7, 5)).evaluate(columns, verbose=False)[1])
"""


def _run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout


def upload(work, _):
    """A request's time, less the engine's own."""
    features = to_npy(work.features(1280))
    with Deployment(work.model(), redis=False) as site, httpx.Client(timeout=60) as http:
        urls, inside = {}, {}
        for kind in ("plr", "litserve")[: 2 if find_spec("litserve") else 1]:
            script, port = Path(__file__).with_name("timed_server.py"), free_port()
            server = site.start(sys.executable, script, kind, work.model(), port)
            urls[kind], inside[kind] = f"http://127.0.0.1:{port}", []
            while server.poll() is None and not _is_up(http, urls[kind]):
                time.sleep(0.2)

        def call(kind, candidates):
            parts = {"files": {"features": features}, "data": {"request": json.dumps({"candidates": candidates})}}
            inside[kind].append(float(http.post(f"{urls[kind]}/refine", **parts).json()["model"]))

        requests = [work.candidates(1280, 10) for _ in range(16)]
        times = in_turns({kind: lambda given, kind=kind: call(kind, given) for kind in urls}, requests)
    times = {kind: times[kind] - inside[kind][1:] for kind in urls}
    show("/refine with 10 MB, outside inference", times, "litserve" if "litserve" in urls else None)


def _is_up(http, url):
    with suppress(httpx.TransportError):
        return http.get(f"{url}/health").is_success
    return False


def interfaces(work, _):
    for preset in WIDTHS:
        with Deployment(work.model(preset), redis=False) as site:
            _cached(work, site.client, preset)
            for count in (1, 10, 100) if preset == "small" else (1,):
                _every_way(work, site, preset, work.lengths(count))


def _cached(work, client, preset):
    features = work.features(2304, preset)
    stored = client.upload(features)
    calls = {
        "detect": lambda _: client.detect(features),
        "refine of 10 on cached features": lambda _: client.refine(stored, work.candidates(2304, 10)),
    }
    show(f"{preset}, 2,304 rows over HTTP", in_turns(calls, range(8)), "detect")


def _every_way(work, site, preset, lengths):
    """From files to labels. Each command's time includes its start, and the loading of the model."""
    folder, refiner = work.folder / f"{preset}-{len(lengths)}", plr.Refiner.load(site.model)
    folder.mkdir()
    refiner.warm_up()
    spans = {str(index): work.candidates(rows, 10) for index, rows in enumerate(lengths)}
    rough, out = folder / "rough.csv", ("--out", folder / "out.csv")
    write_annotations(rough, {name: Video([Segment(*span) for span in own]) for name, own in spans.items()})
    for name, rows in zip(spans, lengths, strict=True):
        np.save(folder / name, work.features(rows, preset))

    def each(interface, task):
        for name, own in spans.items():
            getattr(interface, task)(np.load(folder / f"{name}.npy"), *([own] if task == "refine" else []))

    def command(task):
        _run(*PLR, task, *([rough] if task == "refine" else []), "--model", site.model, "--features", folder, *out)

    def job(task):
        given = ["--candidates", rough] if task == "refine" else []
        _run(*PLR, "jobs", "submit", folder, *out, "--url", site.url, *given)

    calls = {"Python": partial(each, refiner), "HTTP": partial(each, site.client), "command": command, "job": job}
    for task in ("detect", "refine"):
        show(f"{preset}, {task}, {len(lengths)} videos, {sum(lengths):,} rows", in_turns(calls, [task], warm_up=0))


def evaluate(_, arguments):
    """Whole commands. The reference's evaluator is imported alone, without its package's torch."""
    if not arguments.data:
        print("  needs --data")
        return
    files = [arguments.data / "thumos14" / name for name in ("truth.json", "actionformer-predictions.json")]
    scores = {}
    calls = {"plr": lambda _: scores.update(plr=json.loads(_run(*PLR, "evaluate", *files, "--json"))["average_map"])}
    if arguments.reference:
        command = sys.executable, "-c", _REFERENCE_EVALUATOR, arguments.reference / "libs/utils/metrics.py", *files
        calls["peer"] = lambda _: scores.update(peer=float(_run(*command)))
    show("plr evaluate", in_turns(calls, range(2), warm_up=0), "peer" if arguments.reference else None)
    print("    average mAP:", {name: round(score, 2) for name, score in scores.items()})
