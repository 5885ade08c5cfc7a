"""What is measured at each training step, as a log and as curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plr.core.files import write_file
from plr.metrics.plots import save_curves
from plr_train.stages.pseudo_labels import PseudoLabels


class Metrics(NamedTuple):
    learning_rate: float
    detector_loss: float
    plsr_loss: float
    # These are of the teacher's current labels, and 0 without any.
    pseudo_labels: float
    doubtful_spans: float
    mean_confidence: float
    mean_weight: float


def step_metrics(rate: float, detector_loss: float, plsr_loss: float, labels: PseudoLabels) -> Metrics:
    sure = labels.weights > 0
    count = int(sure.sum())
    means = (float(values[sure].sum()) / max(count, 1) for values in (labels.confidence, labels.weights))
    return Metrics(rate, detector_loss, plsr_loss, count, len(sure) - count, *means)


def write_history(folder: Path, stages: Mapping[str, Sequence[Metrics]], *, curves: bool) -> None:
    """Written whole from the checkpoints' own record, so a resumed run neither repeats nor skips a step."""
    lines = [",".join(["stage", "step", *Metrics._fields])]
    for stage, history in stages.items():
        lines += [",".join([stage, str(step), *map("{:.6g}".format, row)]) for step, row in enumerate(history, 1)]
    write_file(folder / "metrics.csv", "".join(f"{line}\n" for line in lines).encode())
    if curves:
        save_curves(folder / "curves.png", Metrics._fields, {name: np.array(rows) for name, rows in stages.items()})
