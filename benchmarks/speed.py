"""Times detection at the thumos14 size, beside the reference ActionFormer in the same run.

    python benchmarks/speed.py [--reference CHECKOUT] [--rows 1100 ...]

Both sides have random weights, take a host array and return segments after Soft-NMS; ours also refines them.
CHECKOUT is happyharrycn/actionformer_release, with its NMS extension and its own dependencies importable.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch

from plr import Refiner
from plr.core.grid import TimeGrid
from plr.engine.bundle import Bundle
from plr.settings import Settings
from plr_train.data.dataset import Dataset
from plr_train.graphs import export_graphs
from plr_train.models.edges import EdgeModel
from plr_train.models.model import Learner, Model
from plr_train.options import Options
from plr_train.training.spec import model_spec

WIDTH, CLASSES = 2048, 20


def ours():
    options = Options.preset("thumos14")
    classes = [f"class {index}" for index in range(CLASSES)]
    spec = model_spec(
        Dataset([], classes, TimeGrid(7.5, 8 / 30), np.zeros(WIDTH), np.ones(WIDTH), "", np.empty(0)), options
    )
    graphs = export_graphs(Model(Learner(WIDTH, CLASSES, options), EdgeModel(WIDTH, CLASSES, 4)), spec)
    return Refiner(Bundle.of(spec, graphs), Settings.load().device)


def reference(checkout, device):
    sys.path.insert(0, str(checkout))
    from libs.core import load_config
    from libs.modeling import make_meta_arch

    config = load_config(checkout / "configs" / "thumos_i3d.yaml")
    model = make_meta_arch(config["model_name"], **config["model"]).to(device).eval()

    @torch.no_grad()
    def detect(features):
        video = {"video_id": "v", "fps": 30, "duration": len(features) / 7.5, "feat_stride": 4, "feat_num_frames": 16}
        return model([video | {"feats": torch.from_numpy(features).T}])

    return detect


def median_ms(calls, features, repeats):
    """The calls take turns, so that a change in the machine's load falls on all of them."""
    times = {name: [] for name in calls}
    for _ in range(2 + repeats):
        for name, call in calls.items():
            time.sleep(0.2)  # lets the other side's threads stop spinning
            began = time.perf_counter()
            call(features)
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: statistics.median(values[2:]) for name, values in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reference", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 1100, 2304, 6000])
    parser.add_argument("--repeats", type=int, default=11)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    refiner = ours()
    calls = {"plr": lambda features: refiner.detect(features, min_confidence=0)}
    if arguments.reference:
        calls["reference"] = reference(arguments.reference, refiner.info.device)
    for rows in arguments.rows:
        features = np.random.default_rng(rows).standard_normal((rows, WIDTH), np.float32)
        times = median_ms(calls, features, arguments.repeats)
        ratio = f", {times['reference'] / times['plr']:.2f}x" if arguments.reference else ""
        listed = ", ".join(f"{name} {value:.0f} ms" for name, value in times.items())
        print(f"{rows:>6} rows on {refiner.info.device}: {listed}{ratio}", flush=True)


if __name__ == "__main__":
    main()
