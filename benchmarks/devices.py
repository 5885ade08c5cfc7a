"""Checks every way of running a model on a GPU against the CPU, and times it. It needs no web stack.

    python benchmarks/devices.py [MODEL ...]

Without a MODEL it makes four with random weights: both detectors, at both sizes. The differences are the largest over
all videos, as a share of the CPU's largest value; that of the refined edges is in seconds.
"""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

from plr import Refiner
from plr.core.annotations import spans_of
from plr.engine.bundle import Bundle
from plr.settings import Compute
from workloads import WIDTHS, Workload

PATHS = {
    "cpu": Compute("cpu"),
    "cuda": Compute("cuda"),
    "cuda, graphs": Compute("cuda", cuda_graphs=True),
    "cuda, float16": Compute("cuda", "float16"),
    "cuda, both": Compute("cuda", "float16", cuda_graphs=True),
}
ROW = "{:<24}{:<15}{:>9}{:>9}{:>9}{:>11}{:>11}{:>9}"


def timed(call):
    began = time.perf_counter()
    return call(), 1000 * (time.perf_counter() - began)


def measure(bundle, compute, videos):
    """-> for each video its latent, its best scores and its refined edges; and the times"""
    refiner, loading = timed(lambda: Refiner(bundle, compute))
    refiner.warm_up()
    outputs, times = [], []
    for features, candidates in videos:
        _, detecting = timed(lambda features=features: refiner.detect(features))
        video = refiner.encode(features)
        reply, refining = timed(lambda v=video, c=candidates: refiner.refine(v, c, tolerance=0.1))
        scores = np.sort(refiner.pipeline.detections(video).confidence)[-5:]
        outputs.append((video.latent.whole(), scores, spans_of(reply.segments)))
        times.append((detecting, refining))
    return outputs, (*np.mean(times, axis=0), loading / 1000)


def check(folder, work, count):
    bundle, videos = Bundle.read(folder), []
    for rows in work.lengths(count):
        features = work.rng.standard_normal((rows, bundle.manifest.width), np.float32)
        videos.append((features, bundle.manifest.grid.to_seconds(work.spans(rows, 10)).tolist()))
    expected = None
    for name, compute in PATHS.items():
        if compute.precision == "float16" and "encoder-float16" not in bundle.graphs:
            continue
        try:
            outputs, times = measure(bundle, compute, videos)
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            print(f"{folder.name:<24}{name:<15}FAILED: {' '.join(str(error).split())[:300]}", flush=True)
            continue
        expected = expected or outputs
        gaps = [
            (abs(latent - a).max() / abs(a).max(), abs(scores - b).max() / b.max(), abs(spans - c).max())
            for (latent, scores, spans), (a, b, c) in zip(outputs, expected, strict=True)
        ]
        figures = *(f"{gap:.0e}" for gap in np.max(gaps, axis=0)), *(f"{value:.1f}" for value in times)
        print(ROW.format(folder.name, name, *figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="*", metavar="MODEL")
    parser.add_argument("--videos", type=int, default=12)
    arguments = parser.parse_args()
    print(ROW.format("model", "path", "latent", "scores", "edges", "detect ms", "refine ms", "load s"))
    with tempfile.TemporaryDirectory() as folder:
        work = Workload(Path(folder), 0)
        for model in arguments.models or (work.model(*kind) for kind in product(WIDTHS, ("actionformer", "bmn"))):
            check(model, work, arguments.videos)


if __name__ == "__main__":
    main()
