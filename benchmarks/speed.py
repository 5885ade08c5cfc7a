"""Times each feature through each interface, beside its peers in the same run.

    python benchmarks/speed.py [--reference CHECKOUT] [--data DATA] [--parts ...] [--seed N]

The models have random weights. Lengths are drawn afresh unless a seed is given. PLR_DEVICE, PLR_PRECISION and
PLR_CUDA_GRAPHS apply. detect, refine, scaling and train need no web stack.

CHECKOUT is happyharrycn/actionformer_release, with its NMS extension and the packages that it imports. Without it the
peer is our own model in eager torch, padded as the reference pads. upload compares with LitServe if that is
installed, and evaluate needs DATA/thumos14.
"""

import argparse
import secrets
import tempfile
from importlib import import_module
from pathlib import Path

from workloads import Workload

PARTS = {
    **dict.fromkeys(("detect", "refine", "scaling"), "speed_engine"),
    "train": "speed_training",
    **dict.fromkeys(("upload", "interfaces", "evaluate"), "speed_interfaces"),
    "survey": "speed_survey",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reference", type=Path, metavar="CHECKOUT")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--videos", type=int, default=24, help="in the length mix")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a training option")
    arguments = parser.parse_args()
    print(f"seed {arguments.seed}; the peer is {arguments.reference or 'our own model in eager torch, padded'}")
    with tempfile.TemporaryDirectory() as folder:
        work = Workload(Path(folder), arguments.seed)
        for part in arguments.parts:
            print(f"\n{part}", flush=True)
            getattr(import_module(PARTS[part]), part)(work, arguments)


if __name__ == "__main__":
    main()
