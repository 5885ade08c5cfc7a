"""One optimiser step for the detector and PLSR's region head together (stage 1 of the paper's Algorithm 1)."""

import copy
import math

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from plr.core.errors import InputError, some
from plr_train.data.augment import collate, corrupt, draw_view
from plr_train.data.dataset import Dataset
from plr_train.models.model import Learner
from plr_train.models.proposals import draw_proposals
from plr_train.options import Options
from plr_train.training.schedule import Schedule

_PROPOSALS_A_STEP = 96


def seed_torch(rng: np.random.Generator) -> None:
    torch.manual_seed(int(rng.integers(2**63)))


class Trainer:
    def __init__(self, dataset: Dataset, options: Options, device: torch.device) -> None:
        self.dataset, self.options, self.device = dataset, options, device
        self.schedule = Schedule.plan(dataset, options)
        self.step = 0
        torch.manual_seed(options.seed)
        self.model = Learner(len(dataset.mean), len(dataset.classes), options).to(device)
        self.model.encoder.mean.copy_(torch.from_numpy(dataset.mean))
        self.model.encoder.std.copy_(torch.from_numpy(dataset.std))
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

    def advance(self) -> float:
        """Take one step and return its loss."""
        rng = self.schedule.rng(self.step)
        seed_torch(rng)
        videos = [self.dataset.videos[index] for index in self.schedule.batch(self.step)]
        features, mask, truth = collate([draw_view(video, self.options, rng) for video in videos], self.device)
        count = math.ceil(_PROPOSALS_A_STEP / len(videos))
        rows = mask.sum(dim=(1, 2))
        proposals = draw_proposals(truth, rows, len(self.dataset.classes), count)

        encoder = self.model.encoder
        latent = encoder.embed(corrupt(encoder.normalise(features), self.options), mask)
        loss = self.model.detector.loss(latent, mask, truth)
        loss = loss + self.model.region.loss(latent, rows, proposals)
        self.optimiser.zero_grad()
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True).isfinite():
            raise InputError(
                f"training diverged at step {self.step + 1}, on {some(video.name for video in videos)}; "
                "check those videos, or lower the learning rate with --set learning_rate=..."
            )
        for group in self.optimiser.param_groups:
            group["lr"] = self.schedule.learning_rate(self.step)
        self.optimiser.step()
        get_ema_multi_avg_fn(self.schedule.ema_decay(self.step))(self._averaged, self._weights, self.step)
        self.step += 1
        return loss.item()

    def state(self) -> dict[str, Tensor]:
        """Everything that `restore` needs, as flat named tensors."""
        moments = self.optimiser.state_dict()["state"]
        return {
            "step": torch.tensor(self.step),
            **self.model.state_dict(prefix="model."),
            **self.average.state_dict(prefix="average."),
            **{f"optimiser.{i}.{key}": value for i, entry in moments.items() for key, value in entry.items()},
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self.step = int(state["step"])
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
