"""Each class's typical span: its mean look, which dimensions vary in it, and along which line it moves.

Plain averages tell classes apart from one or two videos better than a network does.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.spans import read_inside

_SHARPNESS = 4.0


def describe(look: Tensor, rows: Tensor, spans: Tensor) -> Tensor:
    """look [B, T, W], spans [B, N, 2] -> [B, N, 3, W]"""
    read = read_inside(look, spans, rows)
    mean = read.mean(dim=2)
    spread = ((read - mean[:, :, None]) ** 2).mean(dim=2).add(1e-6).sqrt()
    there_and_back = read[:, :, 3:-3].mean(dim=2) - (read[:, :, :2] + read[:, :, -2:]).mean(dim=2) / 2
    return torch.stack([mean, F.normalize(spread, dim=2), F.normalize(there_and_back, dim=2, eps=1e-2)], dim=2)


class Prototypes(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(3, width))
        self.directions = nn.Buffer(torch.zeros(3, width, classes))

    def fit(self, descriptions: Tensor, labels: Tensor) -> None:
        """descriptions [G, 3, W] of labelled segments. A class without any is like no span."""
        members = F.one_hot(labels, self.directions.shape[2]).float()
        means = descriptions.permute(1, 2, 0) @ F.normalize(members, p=1, dim=0)
        present = members.amax(dim=0)
        self.centre.copy_(means.sum(dim=2) / present.sum())
        self.centre[2] = 0
        self.directions.copy_(F.normalize(means - self.centre[..., None], dim=1, eps=1e-3) * present)

    def forward(self, look: Tensor, rows: Tensor, spans: Tensor) -> Tensor:
        """-> the chance of each class [B, N, C]"""
        parts = F.normalize(describe(look, rows, spans) - self.centre, dim=3, eps=1e-3).unbind(dim=2)
        mean, spread, line = (part @ self.directions[index] for index, part in enumerate(parts))
        # A repetition may be labelled from either end of its movement.
        return (_SHARPNESS * (mean + spread + line.abs())).softmax(dim=2)
