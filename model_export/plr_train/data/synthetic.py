"""A generated data set for the demo and the tests: each class is a noisy direction in feature space."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from plr.core.arrays import FloatArray
from plr.core.errors import InputError
from plr.core.grid import TimeGrid
from plr.metrics.refinement import roughen

CLASSES = ("chop", "pour", "stir", "wipe")
GRID = TimeGrid.at(4.0)
WIDTH = 16
_VIDEOS = {"train": 16, "test": 4}
_MARKER = "SYNTHETIC.txt"


def _video(rng: np.random.Generator, directions: FloatArray) -> tuple[FloatArray, list[dict[str, Any]]]:
    rows = int(rng.integers(300, 400))
    features = rng.normal(0, 0.8, (rows, WIDTH)) + rng.normal(0, 0.3, WIDTH)
    segments = []
    start, label = int(rng.integers(4, 20)), 0
    while (end := start + int(rng.integers(14, 50))) < rows:
        label = (label + int(rng.integers(1, len(CLASSES)))) % len(CLASSES)
        features[start:end] += directions[label]
        segments.append({"segment": [start / GRID.rate, end / GRID.rate], "label": CLASSES[label]})
        start = end + int(rng.integers(0, 20))
    return features.astype(np.float32), segments


def write_synthetic(folder: Path, error: float) -> None:
    """Write `features/`, `annotations.json` and `rough.json`: the test labels with `error` on each edge."""
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise InputError(f"{folder} holds other files; give --out a new or empty folder")
    (folder / "features").mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("plr demo generated this data, and writes it again on each run.\n")
    rng = np.random.default_rng(0)
    directions = rng.normal(0, 0.7, (len(CLASSES), WIDTH))
    database, rough = {}, {}
    for subset, count in _VIDEOS.items():
        for name in (f"{subset}_{index:02}" for index in range(count)):
            features, segments = _video(rng, directions)
            np.save(folder / "features" / f"{name}.npy", features)
            duration = len(features) / GRID.rate
            database[name] = {"subset": subset, "duration": duration, "annotations": segments}
            if subset == "test":
                spans = np.array([segment["segment"] for segment in segments])
                moved = roughen(spans, error * rng.standard_normal((len(spans), 2)), (0, duration)).round(2).tolist()
                rough[name] = [old | {"segment": span} for old, span in zip(segments, moved, strict=True)]
    (folder / "annotations.json").write_text(json.dumps({"database": database}))
    (folder / "rough.json").write_text(json.dumps({"results": rough}))
