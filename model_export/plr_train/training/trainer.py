"""One optimiser step for the detector and PLSR's region head together, in either stage of the paper's Algorithm 1."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from plr.core.errors import InputError, some
from plr_train.data.augment import collate, corrupt, draw_view, restyle
from plr_train.data.dataset import Dataset, LabelledVideo
from plr_train.models.model import Learner
from plr_train.models.proposals import draw_proposals
from plr_train.models.spans import Truth
from plr_train.training.history import Metrics, step_metrics
from plr_train.training.pseudo_labels import PseudoLabels
from plr_train.training.schedule import Schedule
from plr_train.training.teacher import Teacher

_PROPOSALS_A_STEP = 96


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
        self.history: list[Metrics] = []
        self.pseudo_labels = PseudoLabels.none()
        torch.manual_seed(options.seed)
        self.model = Learner(len(dataset.mean), len(dataset.classes), options).to(device)
        self.model.encoder.mean.copy_(torch.from_numpy(dataset.mean))
        self.model.encoder.std.copy_(torch.from_numpy(dataset.std))
        if start:
            self.model.load_state_dict(start.state_dict())
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        self._weights = list(self.model.parameters())
        self._averaged = list(self.average.parameters())
        self.optimiser = torch.optim.AdamW(
            [
                {"params": [p for p in self._weights if p.dim() > 1], "weight_decay": options.weight_decay},
                {"params": [p for p in self._weights if p.dim() <= 1], "weight_decay": 0.0},
            ],
            fused=True,
        )

    @property
    def step(self) -> int:
        return len(self.history)

    def advance(self) -> float:
        """Take one step and return its loss."""
        schedule, step = self.schedule, self.step
        if self.teacher and schedule.share and step % schedule.round_steps == 0:
            last_round = max(schedule.steps - schedule.round_steps, 1)
            self.pseudo_labels = self.teacher.label(self.average, schedule.round(step), min(step / last_round, 1))
        rng = schedule.rng(step)
        seed_torch(rng)
        labelled, unlabelled = schedule.batch(step)
        videos = [*(self.dataset.videos[index] for index in labelled), *map(self._pseudo_labelled, unlabelled)]
        features, mask, truth = collate([draw_view(video, self.options, rng) for video in videos], self.device)

        latent = self.model.encoder.embed(self._noisy(features, rng), mask)
        detector_loss = self.model.detector.loss(latent, mask, truth)
        taught = len(videos) if self.options.plsr_self_training else len(labelled)
        plsr_loss = self._plsr_loss(latent[:taught], mask[:taught], Truth._make(part[:taught] for part in truth))
        self.optimiser.zero_grad()
        (detector_loss + plsr_loss).backward()
        if not torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True).isfinite():
            broken = [video for video, own in zip(videos, latent, strict=True) if not own.isfinite().all()]
            raise InputError(
                f"the loss is not finite at step {step + 1}, on {some({v.name: 0 for v in broken or videos})}; "
                "check those features, or lower the learning rate with --set learning_rate=..."
            )
        rate = schedule.learning_rate(step)
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        get_ema_multi_avg_fn(schedule.ema_decay(step))(self._averaged, self._weights, step)
        self.history.append(step_metrics(rate, detector_loss.item(), plsr_loss.item(), self.pseudo_labels))
        return self.history[-1].detector_loss + self.history[-1].plsr_loss

    def _pseudo_labelled(self, index: int) -> LabelledVideo:
        own = self.pseudo_labels.take(self.pseudo_labels.videos == index)
        return replace(self.dataset.unlabelled[index], spans=own.spans, labels=own.labels, weights=own.weights)

    def _noisy(self, features: Tensor, rng: np.random.Generator) -> Tensor:
        encoder, options = self.model.encoder, self.options
        normalised = encoder.normalise(features)
        if self.schedule.student:
            pairs = rng.choice(self.dataset.video_means, (2, len(features), 1))
            one, other = encoder.normalise(torch.from_numpy(pairs).to(self.device))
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
        self.history = [Metrics(*row) for row in state["history"].tolist()]
        self.pseudo_labels = PseudoLabels(**{name: part.numpy() for name, part in part_of(state, "pseudo").items()})
        self.model.load_state_dict(part_of(state, "model"))
        self.average.load_state_dict(part_of(state, "average"))
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in part_of(state, "optimiser").items():
            index, key = name.split(".")
            moments.setdefault(int(index), {})[key] = value
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def part_of(state: dict[str, Tensor], part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
