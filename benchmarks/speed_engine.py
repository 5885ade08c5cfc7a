"""`plr.Refiner` in this process."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np

import peers
from plr import Refiner
from workloads import WIDTHS, in_turns, show

_MEMORY = """
import resource, sys, numpy as np, plr
refiner = plr.Refiner.load(sys.argv[1])
refiner.warm_up()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
refiner.detect(np.load(sys.argv[2], mmap_mode="r"))
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


def _loaded(work, preset="thumos14"):
    refiner = Refiner.load(work.model(preset))
    refiner.warm_up()
    return refiner


def detect(work, arguments):
    """From a host array to segments after Soft-NMS. plr also refines each of them."""
    refiners = [default := _loaded(work)]
    if (device := default.info.device) == "cpu" and default.info.precision != "int8":
        refiners.append(Refiner(default.bundle, replace(default.compute, precision="int8")))
    calls = {r.info.precision: lambda features, r=r: r.detect(features, min_confidence=0) for r in refiners}
    calls["peer"] = peers.detector(work, arguments.reference, device)
    lengths = work.lengths(arguments.videos)
    times = in_turns(calls, map(work.features, [500, *lengths]))
    show(f"mean of {len(lengths)} videos of {np.mean(lengths):.0f} rows on {device}", times, "peer", np.mean)
    for own in np.array_split(np.argsort(lengths), min(3, len(lengths))):
        title = f"those of {lengths[own[0]]} to {lengths[own[-1]]} rows"
        show(title, {name: values[own] for name, values in times.items()}, "peer", np.mean)


def refine(work, _):
    """On features that have not been encoded."""
    for preset in WIDTHS:
        refiner, long = _loaded(work, preset), work.features(100_000, preset)

        def call(rows, count, refiner=refiner, long=long):
            return lambda _: refiner.refine(long[:rows], work.candidates(rows, count))

        times = in_turns({"in 2,304 rows": call(2304, 10), "in 100,000": call(100_000, 10)}, range(16))
        show(f"{preset}, 10 candidates", times, "in 100,000")
        show(f"{preset}, 100 candidates", in_turns({"in 2,304 rows": call(2304, 100)}, range(6)))


def scaling(work, _):
    """Ten times the input. The small model leaves the most to the code around the networks."""
    for preset, rows in (("small", 2000), ("small", 20_000), ("thumos14", 2000)):
        refiner, features = _loaded(work, preset), work.features(10 * rows, preset)
        parts = {f"{count:,} rows": features[:count] for count in (rows, 10 * rows)}
        calls = {name: lambda _, x=x, r=refiner: r.detect(x) for name, x in parts.items()}
        show(f"{preset}, detect", in_turns(calls, range(2), warm_up=0), f"{10 * rows:,} rows")
        if os.name == "posix":
            print("    MB more at the peak:", *(_memory(work, preset, part) for part in parts.values()))
    refiner = _loaded(work, "small")
    video = refiner.encode(work.features(100_000, "small"))
    lists = {f"{count:,} candidates": work.candidates(100_000, count) for count in (1000, 10_000)}
    calls = {name: lambda _, given=given: refiner.refine(video, given) for name, given in lists.items()}
    show("small, refine", in_turns(calls, range(3)), "10,000 candidates")


def _memory(work, preset, features):
    np.save(path := work.folder / "scaling.npy", features)
    # A child's peak starts at its parent's, so the program is a grandchild.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", _MEMORY, work.model(preset), path]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)
