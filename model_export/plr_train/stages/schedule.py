"""How long a stage lasts, what each step sees, and how its rates change."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from plr.core.arrays import IntArray
from plr_train.data.dataset import Dataset
from plr_train.data.videos import segment_lengths
from plr_train.options import Options

_LARGEST_BATCH = 16
_EDGE_STEPS = (300, 600)


@lru_cache(maxsize=8)
def _order(count: int, *seed: int) -> IntArray:
    return np.random.default_rng(seed).permutation(count)


def _batch_size(rows: list[int], options: Options, crop_rows: int) -> int:
    # A batch is padded to its longest view, so the longer videos set its cost.
    typical = min(options.resize_rows or float(np.quantile(rows, 0.75)), crop_rows)
    return min(int(2 * options.crop_rows / typical), _LARGEST_BATCH)


@dataclass(frozen=True)
class Schedule:
    """A pure function of the step number, so a resumed run needs no sampler state."""

    # The student's have its own crop, noise and average.
    options: Options
    videos: int
    batch_size: int
    steps: int
    student: bool = False
    unlabelled: int = 0
    # Of the views, those of unlabelled videos.
    share: float = 0.0
    # How many crops the unlabelled videos would fill.
    crops: float = 0.0

    @classmethod
    def plan(cls, dataset: Dataset, options: Options) -> "Schedule":
        """Stage 1, on the labelled videos."""
        rows = [video.rows for video in dataset.videos]
        batch_size = options.batch_size or _batch_size(rows, options, options.crop_rows)
        steps = math.ceil(options.epochs * len(rows) / batch_size)
        if options.step_range:
            steps = min(max(steps, options.step_range[0]), options.step_range[1])
        return cls(options, len(rows), batch_size, options.steps or steps)

    @classmethod
    def plan_student(cls, dataset: Dataset, options: Options) -> "Schedule":
        """Stage 2. A batch has twice `batch_size` views; without one, about as many rows as in stage 1."""
        given, others = ([video.rows for video in videos] for videos in (dataset.videos, dataset.unlabelled))
        crop = options.crop_rows
        if options.short_crops and not options.batch_size and not options.resize_rows:
            long = np.quantile(segment_lengths(dataset.videos, None), 0.9)
            crop = crop if 2 * long > crop // 2 else crop // 2
        fitting = min(_batch_size(rows, options, crop) for rows in (given, others) if rows)
        batch_size = 2 * options.batch_size if options.batch_size else fitting
        share = min(options.unlabelled_share, len(others) / (len(given) + len(others)))
        steps = cls.plan(dataset, options).steps
        if share and not options.steps:
            epoch = len(others) / (share * batch_size)
            steps = math.ceil(options.student_epochs * epoch if options.student_epochs else max(steps, epoch))
        # Where each video shows few of the classes, its mean says which, and shifting it far would hide that.
        shown = np.mean([len(set(video.labels)) for video in dataset.videos if len(video.labels)])
        changes = {
            "crop_rows": crop,
            "ema": options.student_ema,
            "feature_noise": options.feature_noise + options.student_noise,
            "student_shift": options.student_shift * float(0.4 + 0.6 * shown / len(dataset.classes)),
        }
        own = options.model_copy(update=changes)
        steps = options.student_steps or steps
        crops = sum(options.resize_rows or rows for rows in others) / crop
        return cls(own, len(given), batch_size, steps, True, len(others), share, crops)

    @property
    def edge_steps(self) -> int:
        """For each row network. A preset's few epochs on few videos must not starve them."""
        fewest = 1 if self.options.steps else _EDGE_STEPS[0]
        return self.options.edge_steps or min(max(self.steps // 2 + 1, fewest), _EDGE_STEPS[1])

    @property
    def round_steps(self) -> int:
        """How long the teacher's labels stand."""
        if self.options.rounds:
            return math.ceil(self.steps / self.options.rounds)
        # An epoch; but a few long recordings are not labelled over and over, nor very many videos only once.
        epoch = max(self.unlabelled, self.crops / 4) / (self.share * self.batch_size)
        return math.ceil(min(epoch, self.steps / 4))

    def batch(self, step: int) -> tuple[list[int], list[int]]:
        """Indices of a step's labelled videos, and of its unlabelled ones. An epoch of either shows each once."""
        first, stop = step * self.batch_size, (step + 1) * self.batch_size
        before, after = int(first * self.share), int(stop * self.share)

        def drawn(places: range, count: int, stream: int) -> list[int]:
            return [int(_order(count, self.options.seed, stream, n // count)[n % count]) for n in places]

        labelled = drawn(range(first - before, stop - after), self.videos, 4 if self.student else 0)
        return labelled, drawn(range(before, after), self.unlabelled, 5)

    def round(self, step: int) -> list[int]:
        """The unlabelled videos that are seen in the round which begins at `step`."""
        steps = range(step, min(step + self.round_steps, self.steps))
        return sorted({index for step in steps for index in self.batch(step)[1]})

    def rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, 6 if self.student else 1, step])

    def learning_rate(self, step: int) -> float:
        """Linear warm-up, then a cosine to zero."""
        warmup = int(self.options.warmup_share * self.steps)
        if step < warmup:
            return self.options.learning_rate * (step + 1) / warmup
        return self.options.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2

    def ema_decay(self, step: int) -> float:
        """Ramped up or capped, or a short stage's average would still be mostly the weights that it began with."""
        assert self.options.ema is not None
        if self.student and not self.options.student_ramp:
            return min(self.options.ema, max(1 - 4 / self.steps, 0))
        return min(self.options.ema, (1 + step) / (10 + step))
