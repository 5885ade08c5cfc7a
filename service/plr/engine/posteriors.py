"""A model's class chances over time."""

import numpy as np

from plr.core.grid import TimeGrid
from plr.core.progress import counted
from plr.engine.manifest import ModelSpec
from plr.engine.network import Network
from plr.inputs.signals.features import Trace, windows_at
from plr.timeline.types import Posteriors, ScoredSpans

_SAMPLES_AT_ONCE = 2**15


def window_posteriors(network: Network, spec: ModelSpec, trace: Trace | None) -> list[Posteriors]:
    """For each scale of a model's window classifiers, if it has any. All have one grid. A dropout is background."""
    if not ((classifiers := spec.classifiers) and (signal_spec := spec.signal_spec) and trace):
        return []
    lengths, hop = classifiers.samples(signal_spec)
    centres = np.arange(min(hop, len(trace.samples)) // 2, len(trace.samples), hop)
    batch = max(_SAMPLES_AT_ONCE // max(lengths), 1)
    parts = (centres[first : first + batch] for first in counted("windows", range(0, len(centres), batch)))
    chances = np.concatenate([network.classify(windows_at(trace.samples, part, max(lengths))) for part in parts])
    begins = trace.grid.offset - 0.5 / trace.grid.rate
    grid = TimeGrid(signal_spec.sample_rate / hop, begins + hop / 2 / signal_spec.sample_rate)
    # Steps whose whole hop is missing.
    for first, stop in np.ceil(grid.to_rows(trace.dropouts) + np.array([0.5, -0.5])).clip(0).astype(int):
        chances[first:stop] = np.eye(chances.shape[2])[0]
    return [Posteriors(chances[:, scale], grid) for scale in range(len(lengths))]


def posteriors_of(found: ScoredSpans, classes: int, rows: int, grid: TimeGrid) -> Posteriors:
    """For a detector: at each row, each class has the confidence of its best detection there."""
    values = np.zeros((rows, 1 + classes), np.float32)
    ranges = np.ceil(grid.to_rows(found.spans)).clip(0).astype(int)
    for index in np.argsort(found.confidence):
        values[slice(*ranges[index]), 1 + found.labels[index]] = found.confidence[index]
    values[:, 0] = np.maximum(1 - values.sum(axis=1), 0)
    return Posteriors(values / values.sum(axis=1, keepdims=True), grid)
