"""The speed part of records.py."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import pandas as pd

from plr.cli.terminal import print_table
from plr.core.annotations import Segment
from plr.schemas.records import Scale
from plr.timeline.decoders import learn_class_priors
from plr.timeline.layer import SOURCE, given_evidence, records_of

CLASSES = ["background", *"abcdefgh"]
# The same filters and Viterbi as the source preset.
THEIRS = {"smooth_width": 7, "median_width": 5, "self_prob": 0.97, "min_run": 3, "merge_gap_s": 5, "min_segment_s": 5}


def noisy_posteriors(steps):
    rng = np.random.default_rng(0)
    lengths, states = rng.integers(20, 400, steps), rng.integers(len(CLASSES), size=steps)
    logits = 3 * np.eye(len(CLASSES))[states.repeat(lengths)[:steps]] + rng.standard_normal((steps, len(CLASSES)))
    edges = np.append(0, lengths.cumsum()[:200]).tolist()
    truth = [Segment(edges[i], edges[i + 1], CLASSES[state]) for i, state in enumerate(states[:200]) if state]
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), truth


def decoders(peer):
    rows = []
    for steps in (600, 7200, 86_400):
        values, truth = noisy_posteriors(steps)
        evidence = given_evidence([Scale(values=values)], CLASSES)
        durations = SOURCE.changed(decoder="durations", habits=learn_class_priors([truth]))

        def median(call, *arguments):
            return 1000 * float(np.median(repeat(lambda: call(*arguments), number=1, repeat=7)))

        ours, by_length = median(records_of, evidence, SOURCE), median(records_of, evidence, durations)
        theirs = median(peer.decode, evidence, THEIRS) if peer else np.nan
        rows.append([f"{steps:,}", *(f"{figure:.1f}" for figure in (theirs, ours, theirs / ours, by_length))])
    print(f"\nDecoding {len(CLASSES)} classes, in ms")
    print_table(["steps", "published", "our TRL", "ratio", "durations"], rows)


def own_megabytes(process):
    """Without mapped files, which the system takes back when it needs to."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("RssAnon")), 0)


def whole_days(model, signals, rate):
    rows = []
    for hours in (0.1, 3, 12, 24):
        values = np.resize(np.concatenate(signals), (round(hours * 3600 * rate), signals[0].shape[1]))
        with TemporaryDirectory() as folder:
            table = pd.DataFrame(values.astype(float).round(4), columns=[f"c{n}" for n in range(values.shape[1])])
            table.insert(0, "timestamp", 1_700_000_000_000 + np.arange(len(values)) * 1000 // rate)
            table.to_csv(source := Path(folder) / "day.csv", index=False)
            command = [sys.executable, "-m", "plr", "records", "--model", model, "--features", source]
            began, most = time.monotonic(), 0
            process = subprocess.Popen([*command, "--out", Path(folder) / "records.json"], stderr=subprocess.DEVNULL)
            while process.poll() is None:
                most = max(most, own_megabytes(process))
                time.sleep(0.02)
            assert process.returncode == 0
            rows.append(
                [str(hours), f"{source.stat().st_size / 2**20:.0f}", f"{time.monotonic() - began:.1f}", f"{most:.0f}"]
            )
    print("\nplr records on one CSV file")
    print_table(["hours", "MB of CSV", "seconds", "MB of memory"], rows)
