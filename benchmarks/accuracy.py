"""Trains on the public data sets with the default options, then scores detection and confidence through a server.

    python benchmarks/accuracy.py DATA [--share 10] [--splits 0 1 2] [--method plr paper-refiner] [--on test|dev]

DATA holds salads, repcount and hapt (see docs/benchmarks.md). `--on dev` scores the train subset's videos
whose labels the split hides, and which `plr` sees unlabelled; choose designs there, never on test.
Runs resume from --work.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

from cases import METHODS, THRESHOLDS, Case, rough_labels
from plr import Client
from plr.core.annotations import Segment, Video, spans_of
from plr.core.segments import class_overlaps
from plr.metrics.refinement import auroc, calibration_error, is_right
from plr.metrics.scores import match_table, score_detections, score_records
from plr.server.server import Server
from plr.settings import Settings


def refine(client, stored, spans, labels, classes, tolerance):
    """A class that the labelled videos lack is sent without a label, and still counts."""
    candidates = [
        (*span, label if label in classes else None) for span, label in zip(spans.tolist(), labels, strict=True)
    ]
    return client.refine(stored, candidates, tolerance=tolerance).segments


def score_separation(client, stored, case, videos, on):
    """Rough true segments against the same with another class, and against spans thrown at random."""
    rng, classes = np.random.default_rng(0), client.info.classes
    confidence, right = [], []
    for name, true, rough, labels in rough_labels(case, "rough-10", on):
        others = [rng.choice([c for c in classes if c != label]) for label in labels]
        thrown = rng.random((len(rough), 1)) * (videos[name].duration - np.diff(rough)) + np.diff(rough) * [0, 1]
        for spans, names in ((rough, labels), (rough, others), (thrown, labels)):
            best = class_overlaps(spans, names, true, labels).max(axis=1)
            # A random span that happens to be near the truth is no clear case either way.
            used = np.isin(names, classes) & ((spans is rough) | (best <= 0.3))
            refined = refine(client, stored[name], spans[used], np.array(names)[used].tolist(), classes, 0.1)
            confidence += [segment.confidence for segment in refined]
            right += (best[used] >= 0.5).tolist()
    return {"AUROC": auroc(np.array(confidence), np.array(right))}


def score_detecting(client, stored, videos, thresholds):
    found = {name: client.detect(stored[name], min_confidence=0).segments for name in videos}
    confidence, once, at_all = np.array([s.confidence for name in videos for s in found[name]]), [], []
    for name, video in videos.items():
        true = spans_of(video.segments), [s.label for s in video.segments]
        matrix = class_overlaps(spans_of(found[name]), [s.label for s in found[name]], *true)
        once += match_table(matrix, 0.5).tolist()
        at_all += is_right(matrix).tolist()

    def above(floor):
        kept = {
            n: [Segment(s.start, s.end, s.label, s.confidence) for s in found[n] if s.confidence >= floor]
            for n in found
        }
        return {name: Video(segments) for name, segments in kept.items()}

    floor = client.info.min_confidence
    return {
        "mAP": 100 * score_detections(videos, above(0), thresholds).average_map,
        "F1": score_records(videos, above(floor)).total.f1,
        "ECE": calibration_error(confidence, np.array(once)),
        "ECE, duplicates right": calibration_error(confidence, np.array(at_all)),
        "ECE, kept by default": calibration_error(confidence[confidence >= floor], np.array(once)[confidence >= floor]),
    }


def score(case, method, on):
    data, model, videos = case.folder, case.work / method, case.scored(on)
    server = Server(model, "127.0.0.1", 0, Settings.load(store=model / "store"))
    with server.in_background(), Client(server.url) as client:
        stored = {name: client.upload(np.load(data / "features" / f"{name}.npy")) for name in videos}
        detecting = score_detecting(client, stored, videos, THRESHOLDS[case.name])
        return score_separation(client, stored, case, videos, on) | detecting


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(THRESHOLDS))
    parser.add_argument("--share", type=int, default=10)
    parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--method", nargs="+", choices=METHODS, default=["plr"])
    parser.add_argument("--on", choices=["test", "dev"], default="test")
    parser.add_argument("--jobs", type=int, default=2, help="models that train at once")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    arguments = parser.parse_args()

    def prepare(planned):
        method, name, split = planned
        case = Case(arguments.data, arguments.work, name, arguments.share, split)
        case.train(method, *METHODS[method], threads=max(1, os.cpu_count() // arguments.jobs))
        return case, method

    planned = list(product(arguments.method, arguments.sets, arguments.splits))
    with ThreadPoolExecutor(arguments.jobs) as pool:
        trained = dict(zip(planned, pool.map(prepare, planned), strict=True))
    for method, name in product(arguments.method, arguments.sets):
        results = [score(*trained[method, name, split], arguments.on) for split in arguments.splits]
        print(
            f"\n{name}, {arguments.share}% of the labels, --method {method}, on {arguments.on}: mean, then each split"
        )
        for key in results[0]:
            values = [result[key] for result in results]
            print(f"  {key:<22} {np.mean(values):7.3f}   " + " ".join(f"{value:.3f}" for value in values), flush=True)


if __name__ == "__main__":
    main()
