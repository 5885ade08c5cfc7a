"""One split of one public data set, as the benchmarks find it on disk."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plr.core.annotations import in_subset, spans_of
from plr.formats.files import read_annotations
from plr.metrics.refinement import roughen

_COARSE, _FINE = np.linspace(0.3, 0.7, 5).round(2).tolist(), np.linspace(0.5, 0.95, 10).round(2).tolist()
THRESHOLDS = {"salads": _COARSE, "repcount": _COARSE, "hapt": _FINE}
METHODS = {"plr": [], "paper-refiner": ["--method", "paper", "--set", "unlabelled_share=0"]}


def _joined(rng, spans, _):
    """Edges that touch move as one, by 10% of the shorter side, and no two segments come to overlap."""
    lengths, errors = np.diff(spans)[:, 0], rng.normal(0, 0.1, spans.shape)
    moves, gaps = errors * lengths[:, None], spans[1:, 0] - spans[:-1, 1]
    joint = np.flatnonzero(abs(gaps) < 1e-6)
    moves[joint, 1] = moves[joint + 1, 0] = errors[joint, 1] * np.minimum(lengths[joint], lengths[joint + 1])
    for first in np.flatnonzero((gaps >= 0) & (gaps + moves[1:, 0] - moves[:-1, 1] < 0)):
        meeting = (moves[first, 1] + gaps[first] + moves[first + 1, 0]) / 2
        meeting = np.clip(meeting, -0.4 * lengths[first], gaps[first] + 0.4 * lengths[first + 1])
        moves[first, 1], moves[first + 1, 0] = meeting, meeting - gaps[first]
    return moves / lengths[:, None]


# Each kind of error, as shares of the lengths, from true spans in order of time and the set's median length.
ERRORS = {
    "exact": lambda rng, spans, _: np.zeros(spans.shape),
    "rough-5": lambda rng, spans, _: rng.normal(0, 0.05, spans.shape),
    "rough-10": lambda rng, spans, _: rng.normal(0, 0.1, spans.shape),
    "rough-20": lambda rng, spans, _: rng.normal(0, 0.2, spans.shape),
    "uniform": lambda rng, spans, _: rng.uniform(-0.173, 0.173, spans.shape),
    "late": lambda rng, spans, _: abs(rng.normal(0, 0.1, spans.shape)),
    "seconds": lambda rng, spans, median: 0.05 * median * rng.standard_t(2, spans.shape) / np.diff(spans),
    "joined": _joined,
}


class Labelled(NamedTuple):
    name: str
    true: np.ndarray
    rough: np.ndarray
    labels: list


def rough_labels(case, kind, on):
    """For each video. The set's own file is used, if it has one of this kind."""
    if on == "test" and (path := case.folder / f"{kind}.json").exists():
        for name, video in read_annotations(path).items():
            true = np.array([segment.extra["truth"] for segment in video.segments])
            yield Labelled(name, true, spans_of(video.segments), [segment.label for segment in video.segments])
        return
    rng, videos = np.random.default_rng(0), case.scored(on)
    median = np.median(np.concatenate([np.diff(spans_of(video.segments)) for video in videos.values()]))
    for name, video in videos.items():
        segments = sorted(video.segments, key=lambda segment: segment.start)
        true = spans_of(segments)
        rough = roughen(true, ERRORS[kind](rng, true, median), (0, video.duration))
        yield Labelled(name, true, rough, [segment.label for segment in segments])


@dataclass(frozen=True)
class Case:
    data: Path
    root: Path
    name: str
    share: int
    split: int

    @property
    def folder(self):
        return self.data / self.name

    @property
    def work(self):
        return self.root / f"{self.name}-{self.share}-{self.split}"

    @property
    def runs(self):
        """One folder for every method and benchmark, so that they share what they can."""
        return self.work / "runs"

    @property
    def rate(self):
        return self._splits["feature_rate"]

    @property
    def ids(self):
        return self._splits["labelled"][str(self.share)][self.split]

    @property
    def annotations(self):
        return read_annotations(self.folder / "annotations.json")

    def train(self, name, *options, threads=1):
        options = "--rate", self.rate, "--runs", self.runs, *options
        train(self, self.work / name, self.ids, "features", *options, threads=threads)

    def scored(self, on):
        """The test videos, or for `dev` the training videos whose labels the split hides."""
        videos, ids = in_subset(self.annotations, "test" if on == "test" else "train"), self.ids
        return {name: video for name, video in videos.items() if name not in ids and video.segments}

    @property
    def _splits(self):
        return json.loads((self.folder / "splits.json").read_text())


def train(case, model, ids, source, *options, threads=1, labels="annotations.json"):
    """`plr train` on the `source` folder of the case's data, with the labels of `ids`, or all."""
    model.mkdir(parents=True, exist_ok=True)
    command = ["train", case.folder / labels, "--features", case.folder / source, "--out", model, *options]
    if ids:
        (model / "ids.txt").write_text("\n".join(ids))
        command += ["--labelled", model / "ids.txt"]
    with (model / "train.log").open("a") as log:
        began, env = time.monotonic(), os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run([sys.executable, "-m", "plr", *map(str, command)], check=True, stdout=log, stderr=log, env=env)
        print(f"took {time.monotonic() - began:.0f} s", file=log)
