"""Labelled windows of signal, for the window classifiers."""

from collections.abc import Sequence

import numpy as np

from plr.core.arrays import FloatArray, IntArray
from plr.inputs.signals.features import samples_in, windows_at
from plr.schemas.models import SignalFeatureSpec
from plr.timeline.stages import cut_out
from plr.timeline.types import Records
from plr_train.data.video import LabelledVideo


class WindowSampler:
    """A window has the state at its centre: 0 for the background, or 1 + its class."""

    def __init__(self, videos: Sequence[LabelledVideo], signal_spec: SignalFeatureSpec, length: int) -> None:
        self._videos, self._sensing, self._length = videos, signal_spec, length
        tables = []
        for index, video in enumerate(videos):
            # Overlapping labels become one hole each.
            holes = np.maximum.accumulate(video.spans[np.argsort(video.spans[:, 0])], axis=0)
            gaps = cut_out(Records.of([(-0.5, video.rows - 0.5, 0, 0)]), holes).spans
            states = np.concatenate([video.labels + 1, np.zeros(len(gaps))])
            tables.append(np.column_stack([np.concatenate([video.spans, gaps]), states, np.full(len(states), index)]))
        table = np.concatenate(tables)
        self._spans, (self._states, self._owners) = table[:, :2], table[:, 2:].T.astype(np.int64)
        # A state is drawn by the square root of its time: rare ones are seen, and common ones still favoured.
        lengths = np.diff(self._spans)[:, 0]
        weights = lengths / np.sqrt(np.bincount(self._states, lengths))[self._states]
        self._chances = weights / weights.sum()

    def draw(self, count: int, rng: np.random.Generator) -> tuple[FloatArray, IntArray]:
        """-> windows [count, length, channels] and their states"""
        picks, own = rng.choice(len(self._chances), count, p=self._chances), self._sensing.samples
        centres = ((rng.uniform(*self._spans[picks].T) + 0.5) * own).astype(np.int64)
        windows = []
        for owner, centre in zip(self._owners[picks], centres, strict=True):
            video = self._videos[owner]
            first = int(np.clip((centre - self._length // 2) // own, 0, video.rows - 1))
            samples = samples_in(video.read(first, self._length // own + 2), self._sensing)
            windows.append(windows_at(samples, np.array([centre - first * own]), self._length))
        return np.concatenate(windows), self._states[picks]
