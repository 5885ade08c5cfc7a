"""One split of one public data set, as the benchmarks find it on disk."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plr.core.annotations import in_subset
from plr.formats.files import read_annotations

_COARSE, _FINE = np.linspace(0.3, 0.7, 5).round(2).tolist(), np.linspace(0.5, 0.95, 10).round(2).tolist()
THRESHOLDS = {"salads": _COARSE, "repcount": _COARSE, "hapt": _FINE}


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


def train(case, model, ids, source, *options, threads=1):
    """`plr train` on the `source` folder of the case's data, with the labels of `ids`, or all."""
    model.mkdir(parents=True, exist_ok=True)
    command = ["train", case.folder / "annotations.json", "--features", case.folder / source, "--out", model, *options]
    if ids:
        (model / "ids.txt").write_text("\n".join(ids))
        command += ["--labelled", model / "ids.txt"]
    with (model / "train.log").open("a") as log:
        began, env = time.monotonic(), os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run([sys.executable, "-m", "plr", *map(str, command)], check=True, stdout=log, stderr=log, env=env)
        print(f"took {time.monotonic() - began:.0f} s", file=log)
