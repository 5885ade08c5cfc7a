"""A small network that says, for each row of the features, which class it shows and whether an edge is there."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.layers import TimeConv
from plr_train.spans import Truth

_WIDTH = 48
_DILATIONS = (1, 2, 4, 8, 16)
ROW_REACH = 1 + sum(_DILATIONS)


class RowNet(nn.Module):
    def __init__(self, feature_width: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.project = nn.Linear(feature_width, _WIDTH)
        self.first = TimeConv(_WIDTH, _WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in _DILATIONS)
        self.convs = nn.ModuleList(TimeConv(_WIDTH, _WIDTH, dilation=gap) for gap in _DILATIONS)
        self.out = nn.Linear(_WIDTH, 3 * (classes + 1))

    def forward(self, normalised: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """-> class logits [B, T, C + 1], background last; start and end logits [B, T, C + 1, 2], any class last"""
        x = self.first(self.project(normalised) * mask)
        for norm, conv in zip(self.norms, self.convs, strict=True):
            hidden = F.relu(norm(x)) * mask
            if self.training:
                hidden = hidden * F.dropout(torch.ones_like(hidden[:, :1]), 0.2)
            x = x + conv(hidden)
        out = self.out(F.relu(x)).view(x.shape[0], x.shape[1], self.classes + 1, 3)
        # A class's edges are learnt as a departure from everyone's, which a rare class can lean on.
        anyone = out[:, :, -1:, 1:] - 3
        return out[..., 0], torch.cat([out[:, :, :-1, 1:] + anyone, anyone], dim=2)

    def loss(self, normalised: Tensor, mask: Tensor, truth: Truth) -> Tensor:
        logits, edges = self(normalised, mask)
        row = torch.arange(mask.shape[1], device=mask.device)[:, None]
        start, end = truth.spans[:, None, :, 0], truth.spans[:, None, :, 1]
        of_class = F.one_hot(truth.labels, self.classes).float() * truth.real[..., None]

        shares = (torch.minimum(row + 0.5, end) - torch.maximum(row - 0.5, start)).clamp(min=0) @ of_class
        shares = F.normalize(torch.cat([shares, F.relu(1 - shares.sum(dim=2, keepdim=True))], dim=2), p=1, dim=2)
        class_loss = -(shares * logits.log_softmax(dim=2)).sum(dim=2)

        blur = (0.04 * (end - start)).clamp(min=0.7)
        bumps = [(-(((row - edge) / blur) ** 2).clamp(max=50) / 2).exp() @ of_class for edge in (start, end)]
        near = torch.stack(bumps, dim=3).clamp(max=1)
        near = torch.cat([near, near.amax(dim=2, keepdim=True)], dim=2)
        edge_loss = F.binary_cross_entropy_with_logits(edges, near, reduction="none").sum(dim=(2, 3))
        return ((class_loss + 3 * edge_loss) * mask[..., 0]).sum() / mask.sum()
