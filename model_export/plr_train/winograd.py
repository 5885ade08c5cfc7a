"""A faster form of the wide convolutions, for inference: Winograd's F(4, 3) (Lavin and Gray 2016).

Four output rows cost six matrix products in place of twelve.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.models.layers import TimeConv

# Below this width the transforms cost more than the products that they save.
_WIDE = 256
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)


def _evaluation(terms: int) -> Tensor:
    """[6, terms]: a polynomial's coefficients -> its values at the five points and at infinity."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


class _WinogradConv(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        kernel = conv.weight.detach()[:, :, 0].double()
        self.weights = nn.ParameterList(
            w.float().contiguous() for w in torch.einsum("pk,oik->pio", _evaluation(3), kernel)
        )
        self.spread = nn.Buffer(torch.linalg.inv(_evaluation(6)).T.float().contiguous())
        self.gather = nn.Buffer(_evaluation(4).T.float().contiguous())

    def forward(self, x: Tensor) -> Tensor:
        videos, rows, _ = x.shape
        index = torch.arange(6)[:, None] + torch.arange(0, rows, 4)
        tiles = F.pad(x, (0, 0, 1, 4)).index_select(1, index.flatten()).view(videos, 6, -1)
        parts = (self.spread @ tiles).split(1, dim=1)
        products = [part.view(videos, -1, len(w)) @ w for part, w in zip(parts, self.weights, strict=True)]
        out = self.gather @ torch.stack(products, dim=2)
        return out.view(videos, -1, self.weights[0].shape[1])[:, :rows]


def with_winograd(module: nn.Module) -> nn.Module:
    """A copy of `module` that gives the same results, to rounding."""
    module = copy.deepcopy(module)
    for parent in list(module.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, TimeConv) and _is_plain_and_wide(child.conv):
                parent.add_module(name, _WinogradConv(child.conv))
    return module


def _is_plain_and_wide(conv: nn.Conv2d) -> bool:
    plain = conv.groups == 1 and conv.bias is None and conv.stride == conv.dilation == (1, 1)
    return plain and min(conv.in_channels, conv.out_channels) >= _WIDE
