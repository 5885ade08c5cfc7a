"""A faster form of the wide convolutions, for the CPU: Winograd's F(4, 3) (Lavin and Gray 2016).

Four output rows cost six matrix products in place of twelve.
"""

from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.layers import M, TimeConv, is_wide, swapped

_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
_TILE = len(_POINTS) - 1


def _evaluation(terms: int) -> Tensor:
    """[6, terms]: a polynomial's coefficients -> its values at the five points and at infinity."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


class _WinogradConv(nn.Module):
    """Has a `TimeConv`'s own weights under the same name, so it can train. ONNX Runtime transforms them once."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        matrices = _evaluation(3), torch.linalg.inv(_evaluation(_TILE + 2)).T, _evaluation(_TILE).T
        self.widen, self.spread, self.gather = (nn.Buffer(m.float().contiguous(), persistent=False) for m in matrices)

    def forward(self, x: Tensor) -> Tensor:
        (videos, rows, _), inputs, outputs = x.shape, self.conv.in_channels, self.conv.out_channels
        weights = (self.widen @ self.conv.weight.view(-1, 3).T).view(-1, outputs, inputs).unbind()
        index = torch.arange(_TILE + 2)[:, None] + torch.arange(0, rows, _TILE)
        tiles = F.pad(x, (0, 0, 1, _TILE)).index_select(1, index.flatten()).view(videos, _TILE + 2, -1)
        parts = (self.spread @ tiles).split(1, dim=1)
        products = [part.view(videos, -1, inputs) @ w.T for part, w in zip(parts, weights, strict=True)]
        out = self.gather @ torch.stack(products, dim=2)
        return out.view(videos, -1, outputs)[:, :rows]


def with_winograd(module: M) -> M:
    """A copy of `module` that gives the same results, to rounding."""
    return swapped(module, lambda layer: _WinogradConv(layer.conv) if _suits(layer) else None)


def _suits(layer: nn.Module) -> TypeGuard[TimeConv]:
    if not isinstance(layer, TimeConv):
        return False
    conv = layer.conv
    plain = conv.groups == 1 and conv.bias is None and conv.stride == conv.dilation == (1, 1)
    return plain and is_wide(conv.weight.shape)
