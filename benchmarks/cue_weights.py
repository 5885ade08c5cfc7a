"""Fits the weights of the two cues that need no training, which `plr.refining.cues` holds.

    python benchmarks/cue_weights.py DATA

They are the likeliest for rough copies of the training labels of salads, repcount and hapt, with each set counting
alike. No test video is used.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from cases import THRESHOLDS, Case, rough_labels
from plr.core.grid import TimeGrid
from plr.refining.cues import WEIGHTS, untrained_cues
from plr.refining.rough import OFFSETS


def examples(case):
    """-> the cues, the log prior of each bin, and each bin's share of the true edge"""
    columns = []
    for kind, error in (("rough-10", 0.1), ("rough-20", 0.2)):
        for name, true, rough, _ in rough_labels(case, kind, "dev"):
            rows = np.load(case.folder / "features" / f"{name}.npy").astype(np.float32)
            cues = untrained_cues(rows, TimeGrid.at(case.rate).to_rows(rough))
            wanted = 1 - abs(((true - rough) / np.diff(rough))[..., None] - OFFSETS) / (OFFSETS[1] - OFFSETS[0])
            columns.append((cues, np.broadcast_to(-((OFFSETS / error) ** 2) / 2, wanted.shape), wanted.clip(0)))
    return [torch.tensor(np.concatenate(column), dtype=torch.float32) for column in zip(*columns, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    sets = [examples(Case(data, Path(), name, 10, 0)) for name in THRESHOLDS]
    weights = torch.zeros(2, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=50, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        total = -sum(((c @ weights + prior).log_softmax(dim=2) * wanted).sum(dim=2).mean() for c, prior, wanted in sets)
        total.backward()
        return total

    optimiser.step(loss)
    print("fitted:", *(f"{weight:.2f}" for weight in weights.tolist()), "in use:", *WEIGHTS)


if __name__ == "__main__":
    main()
