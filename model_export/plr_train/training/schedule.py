"""How long a run lasts, what each step sees, and how its rates change."""

import math
from dataclasses import dataclass

import numpy as np

from plr_train.data.dataset import Dataset
from plr_train.options import Options

_LARGEST_BATCH = 16
_EDGE_STEPS = (300, 600)


@dataclass(frozen=True)
class Schedule:
    """A pure function of the step number, so a resumed run needs no sampler state."""

    options: Options
    videos: int
    batch_size: int
    steps: int

    @classmethod
    def plan(cls, dataset: Dataset, options: Options) -> "Schedule":
        # A batch is padded to its longest video, so the longer ones set its cost.
        typical = options.resize_rows or np.quantile([video.rows for video in dataset.videos], 0.75)
        batch_size = options.batch_size or min(max(2, int(2 * options.crop_rows / typical)), _LARGEST_BATCH)
        steps = math.ceil(options.epochs * len(dataset.videos) / batch_size)
        if options.step_range:
            steps = min(max(steps, options.step_range[0]), options.step_range[1])
        return cls(options, len(dataset.videos), batch_size, options.steps or steps)

    @property
    def edge_steps(self) -> int:
        """For each row network. A preset's few epochs on few videos must not starve them."""
        fewest = 1 if self.options.steps else _EDGE_STEPS[0]
        return self.options.edge_steps or min(max(self.steps // 2 + 1, fewest), _EDGE_STEPS[1])

    def batch(self, step: int) -> list[int]:
        """Indices of a step's videos. Each epoch shows every video once."""
        places = [divmod(step * self.batch_size + slot, self.videos) for slot in range(self.batch_size)]
        orders = {
            epoch: np.random.default_rng([self.options.seed, 0, epoch]).permutation(self.videos)
            for epoch in {epoch for epoch, _ in places}
        }
        return [int(orders[epoch][place]) for epoch, place in places]

    def rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, 1, step])

    def learning_rate(self, step: int) -> float:
        """Linear warm-up, then a cosine to zero."""
        warmup = int(self.options.warmup_share * self.steps)
        if step < warmup:
            return self.options.learning_rate * (step + 1) / warmup
        return self.options.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2

    def ema_decay(self, step: int) -> float:
        """Ramps up, or a short run's average would still be mostly its random initial weights."""
        return min(self.options.ema, (1 + step) / (10 + step))
