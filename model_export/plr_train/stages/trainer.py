"""Trains the detector and PLSR's region head together, with checkpoints, in either stage of the paper's Algorithm 1."""

import copy
import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import get_ema_multi_avg_fn

from plr.core.errors import InputError, quoted
from plr.core.files import write_file
from plr.core.progress import Progress
from plr.metrics.plots import save_curves
from plr_train.data.augment import collate, corrupt, draw_view, on_device, restyle
from plr_train.data.dataset import Dataset
from plr_train.data.videos import Folds
from plr_train.layers import unpadded, with_half_precision
from plr_train.model import Learner
from plr_train.refiner.plsr import draw_proposals
from plr_train.spans import Truth
from plr_train.stages.run import Run, part_of
from plr_train.stages.schedule import Schedule
from plr_train.stages.teacher import PseudoLabels, Teacher

log = logging.getLogger(__name__)

_PROPOSALS_A_STEP = 96
# A compiled step is specialised to its shapes, so it gets this many lengths.
_COMPILED_LENGTHS = 3
# Checkpoints are at least this far apart, and take at most a twentieth of the time.
_CHECKPOINT_SECONDS = 5.0
_LOGGED_STAGES = "detector", "student"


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


def seed_torch(rng: np.random.Generator) -> None:
    torch.manual_seed(int(rng.integers(2**63)))


class Trainer:
    """`average` follows the model's weights. It is what teaches, and what is exported."""

    def __init__(
        self,
        dataset: Dataset,
        schedule: Schedule,
        device: torch.device,
        teacher: Teacher | None = None,
        start: Learner | None = None,
    ) -> None:
        self.dataset, self.schedule, self.device, self.teacher = dataset, schedule, device, teacher
        self.options = options = schedule.options
        self._history: list[Metrics] = []
        # Each step's rate and videos; and, on the device, its two losses, its gradient's norm and each latent's sum.
        self._unread: list[tuple[float, list[str], Tensor]] = []
        # Reading a step's loss makes the host wait for a GPU.
        self.read_every = 1 if device.type == "cpu" else 16
        self.pseudo_labels = PseudoLabels.none()
        torch.manual_seed(options.seed)
        learner = Learner.for_dataset(dataset, options)
        if options.precision == "bfloat16":
            learner = with_half_precision(learner, torch.bfloat16)
        self.model = learner.to(device)
        if start:
            self.model.load_state_dict(start.state_dict())
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        self._draw_targets = self.model.detector.target_sampler(dataset.videos)
        self._forward, self._padding_rows = self._latent_and_loss, 1
        if options.compile:
            mode = "reduce-overhead" if device.type == "cuda" else None
            self._forward = torch.compile(self._forward, dynamic=False, mode=mode)
            # Rounding can make a view one row longer than a crop.
            self._padding_rows = math.ceil((options.crop_rows + 1) / _COMPILED_LENGTHS)
        self._weights = list(self.model.parameters())
        self._averaged = list(self.average.parameters())
        layers = zip(self.average.modules(), self.model.modules(), strict=True)
        self._batch_norms = [pair for pair in layers if isinstance(pair[0], nn.BatchNorm1d)]
        matrices = {"params": [p for p in self._weights if p.dim() > 1], "weight_decay": options.weight_decay}
        vectors = {"params": [p for p in self._weights if p.dim() <= 1], "weight_decay": 0.0}
        self.optimiser = torch.optim.AdamW([matrices, vectors], fused=True)

    @property
    def step(self) -> int:
        return len(self._history) + len(self._unread)

    @property
    def history(self) -> list[Metrics]:
        """Waits for the device, and raises if a step has failed."""
        for rate, videos, figures in self._unread:
            detector_loss, plsr_loss, gradient, *latents = figures.tolist()
            if not math.isfinite(gradient):
                broken = [name for name, own in zip(videos, latents, strict=True) if not math.isfinite(own)]
                raise InputError(
                    f"the loss is not finite at step {len(self._history) + 1}, on "
                    f"{quoted(dict.fromkeys(broken or videos))}; "
                    "check those features, or lower the learning rate with --set learning_rate=..."
                )
            self._history.append(step_metrics(rate, detector_loss, plsr_loss, self.pseudo_labels))
        self._unread.clear()
        return self._history

    def advance(self) -> float:
        """Take one step and return the latest loss that is known."""
        schedule, step = self.schedule, self.step
        if self.teacher and schedule.share and step % schedule.round_steps == 0:
            # Reading the history settles the steps that the old labels taught.
            progress = min(len(self.history) / max(schedule.steps - schedule.round_steps, 1), 1)
            self.pseudo_labels = self.teacher.label(self.average, schedule.round(step), progress)
        rng = schedule.rng(step)
        seed_torch(rng)
        labelled, unlabelled = schedule.batch(step)
        videos = [self.dataset.videos[index] for index in labelled]
        videos += [self.pseudo_labels.video(self.dataset, index) for index in unlabelled]
        views = [draw_view(video, self.options, rng) for video in videos]
        features, mask, truth = collate(views, self.device, self._padding_rows)

        self.optimiser.zero_grad()
        latent, detector_loss = self._forward(self._noisy(features, rng), mask, self._draw_targets(truth, rng))
        taught = len(videos) if self.options.plsr_self_training else len(labelled)
        plsr_loss = self._plsr_loss(latent[:taught], mask[:taught], Truth._make(part[:taught] for part in truth))
        (detector_loss + plsr_loss).backward()
        gradient = torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
        rate = schedule.learning_rate(step)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        get_ema_multi_avg_fn(schedule.ema_decay(step))(self._averaged, self._weights, step)
        # Batch normalisation's running moments are averages already.
        for averaged, layer in self._batch_norms:
            averaged.load_state_dict(dict(layer.named_buffers()), strict=False)
        figures = torch.cat([torch.stack([detector_loss, plsr_loss, gradient]), latent.sum(dim=(1, 2))]).detach()
        self._unread.append((rate, [video.name for video in videos], figures))
        known = self.history if step % self.read_every == 0 else self._history
        return known[-1].detector_loss + known[-1].plsr_loss

    def _latent_and_loss(self, normalised: Tensor, mask: Tensor, targets: Any) -> tuple[Tensor, Tensor]:
        parts = [self.model.encoder.embed(normalised[part], mask[part]) for part in unpadded(mask, self.options.width)]
        latent = torch.cat([F.pad(part, (0, 0, 0, mask.shape[1] - part.shape[1])) for part in parts])
        return latent, self.model.detector.loss(latent, mask, targets)

    def _noisy(self, features: Tensor, rng: np.random.Generator) -> Tensor:
        encoder, options = self.model.encoder, self.options
        normalised = encoder.normalise(features)
        if self.schedule.student:
            pairs = rng.choice(self.dataset.video_means, (2, len(features), 1))
            one, other = encoder.normalise(on_device(pairs, self.device))
            normalised = restyle(normalised, options.student_gain, options.student_shift * (one - other))
        return corrupt(normalised, options)

    def _plsr_loss(self, latent: Tensor, mask: Tensor, truth: Truth) -> Tensor:
        if not len(latent):
            return latent.sum()
        rows, count = mask.sum(dim=(1, 2)), math.ceil(_PROPOSALS_A_STEP / len(latent))
        return self.model.region.loss(latent, rows, draw_proposals(truth, rows, len(self.dataset.classes), count))

    def state(self) -> dict[str, Tensor]:
        """Everything that `restore` needs, as flat named tensors."""
        moments = self.optimiser.state_dict()["state"]
        return {
            "history": torch.tensor(self.history, dtype=torch.float64),
            **{f"pseudo.{name}": torch.from_numpy(column) for name, column in self.pseudo_labels._asdict().items()},
            **self.model.state_dict(prefix="model."),
            **self.average.state_dict(prefix="average."),
            **{f"optimiser.{i}.{key}": value for i, entry in moments.items() for key, value in entry.items()},
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self._history = [Metrics(*row) for row in state["history"].tolist()]
        self.pseudo_labels = PseudoLabels(**{name: part.numpy() for name, part in part_of(state, "pseudo").items()})
        self.model.load_state_dict(part_of(state, "model"))
        self.average.load_state_dict(part_of(state, "average"))
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in part_of(state, "optimiser").items():
            index, key = name.split(".")
            moments.setdefault(int(index), {})[key] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


@dataclass(frozen=True)
class Training:
    run: Run
    dataset: Dataset
    folds: Folds
    device: torch.device
    progress: Progress
    _histories: dict[str, list[Metrics]] = field(default_factory=dict)

    def fit(self, stage: str, trainer: Trainer) -> Learner:
        """Train from the stage's last checkpoint to its end -> the moving average of the weights"""
        steps = trainer.schedule.steps
        if state := self.run.load(stage):
            trainer.restore(state)
            log.info("Resuming %s at step %d of %d.", stage, trainer.step, steps)
        due = time.monotonic() + _CHECKPOINT_SECONDS
        while trainer.step < steps:
            loss = trainer.advance()
            if trainer.step == steps or time.monotonic() >= due:
                began = time.monotonic()
                self.run.save(stage, trainer.state())
                self._write_metrics(stage, trainer, curves=False)
                due = time.monotonic() + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - began))
            self.progress(stage, trainer.step, steps, f"loss {loss:.2f}")
        self._write_metrics(stage, trainer, curves=True)
        return trainer.average

    def _write_metrics(self, stage: str, trainer: Trainer, *, curves: bool) -> None:
        """Written whole from the history in the checkpoints, so a resumed run neither repeats nor skips a step."""
        if stage not in _LOGGED_STAGES:
            return
        self._histories[stage] = trainer.history
        lines = [",".join(["stage", "step", *Metrics._fields])]
        for name, history in self._histories.items():
            lines += [",".join([name, str(step), *map("{:.6g}".format, row)]) for step, row in enumerate(history, 1)]
        write_file(self.run.folder / "metrics.csv", "".join(f"{line}\n" for line in lines).encode())
        if curves:
            tables = {name: np.array(history) for name, history in self._histories.items()}
            save_curves(self.run.folder / "curves.png", Metrics._fields, tables)
