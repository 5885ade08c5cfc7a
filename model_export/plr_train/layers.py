"""ActionFormer's building blocks (Zhang et al. 2022), for sequences [B, T, D] of any length.

A mask is [B, T, 1], with 1 on real rows. Padded rows are zeroed before every convolution, so a video
gives the same result alone and in a padded batch.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Finite, because a softmax over nothing but -inf is NaN; and small enough for float16.
MASKED = -1e4
_QUERY_BLOCK = 16
# Below this width, a layer's faster forms cost more than they save.
WIDE = 256
_DROP_PATH = 0.1
_MOSTLY_REAL = 0.9


def is_wide(weight_shape: Sequence[int]) -> bool:
    return len(weight_shape) > 1 and min(weight_shape[0], weight_shape[1]) >= WIDE


def unpadded(mask: Tensor, width: int) -> list[tuple[slice, slice]]:
    """The parts of a batch to run one by one: each video's real rows, where padding costs more than calls do."""
    if mask.is_cpu and width >= WIDE and not torch.compiler.is_compiling() and mask.mean() < _MOSTLY_REAL:
        return [(slice(i, i + 1), slice(int(own.sum()))) for i, own in enumerate(mask)]
    return [(slice(None), slice(None))]


class TimeConv(nn.Module):
    """Kernel-3 convolution along time."""

    def __init__(
        self, inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1, groups: int = 1, bias: bool = True
    ) -> None:
        super().__init__()
        # A one-pixel-high image: torch and ONNX Runtime both have faster kernels for 2-D than for 1-D.
        self.conv = nn.Conv2d(inputs, outputs, (1, 3), (1, stride), (0, dilation), (1, dilation), groups, bias)
        if self.conv.bias is not None:
            nn.init.zeros_(self.conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x.unsqueeze(1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)


class ConvStack(nn.Module):
    """Two rounds of convolution, LayerNorm and ReLU. Takes and returns zeros on padded rows."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(TimeConv(size, width, bias=False), nn.LayerNorm(width), nn.ReLU()) for size in (inputs, width)
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x) * mask
        return x


def grouped_conv(inputs: int, outputs: int, groups: int = 4) -> nn.Module:
    """BMN's unit: a kernel-3 convolution and ReLU. It has fewer groups where the widths do not divide."""
    layer = TimeConv(inputs, outputs, groups=math.gcd(groups, inputs, outputs))
    # BMN has no normalisation layers, and torch's default scale would shrink the signal at every step.
    nn.init.kaiming_normal_(layer.conv.weight)
    return nn.Sequential(layer, nn.ReLU())


class LocalAttention(nn.Module):
    """Multi-head attention in which each row sees the `window` rows centred on it."""

    def __init__(self, width: int, heads: int, window: int, stride: int) -> None:
        super().__init__()
        self.heads, self.radius, self.scale = heads, window // 2, (width // heads) ** -0.5
        convs = (TimeConv(width, width, stride=stride, groups=width, bias=False) for _ in range(3))
        projections = (nn.Sequential(conv, nn.LayerNorm(width), nn.Linear(width, width)) for conv in convs)
        self.query, self.key, self.value = projections
        self.out = nn.Linear(width, width)
        slots = torch.arange(-self.radius, _QUERY_BLOCK + self.radius)
        too_far = (slots - torch.arange(_QUERY_BLOCK)[:, None]).abs() > self.radius
        self.slots = nn.Buffer(slots, persistent=False)
        self.band = nn.Buffer(too_far * MASKED, persistent=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """`mask` is that of the output, which has half the rows where the stride is 2."""
        # Queries go in blocks, each against the keys that any of them can see: a few dense products
        # in place of one per offset, and nothing that ties an exported graph to one length.
        rows = mask.shape[1]
        firsts = torch.arange(0, rows, _QUERY_BLOCK, device=x.device)[:, None]
        own = (firsts + torch.arange(_QUERY_BLOCK, device=x.device)).clamp(max=rows - 1)
        wanted = firsts + self.slots
        seen = wanted.clamp(0, rows - 1)

        videos, _, width = x.shape
        size = width // self.heads

        def blocks(values: Tensor, index: Tensor) -> Tensor:  # -> [B, heads, blocks, slots, D / heads]
            by_head = values.reshape(videos, -1, self.heads, size).transpose(1, 2)
            return by_head.index_select(2, index.flatten()).view(videos, self.heads, -1, index.shape[1], size)

        query, key = blocks(self.query(x), own), blocks(self.key(x), seen)
        real = mask[:, :, 0][:, seen] * (wanted == seen)
        bias = self.band + ((1 - real) * MASKED)[:, None, :, None, :]
        weights = (query @ key.transpose(3, 4) * self.scale + bias).softmax(dim=-1)
        mixed = (weights @ blocks(self.value(x), seen)).flatten(2, 3)[:, :, :rows]
        return self.out(mixed.transpose(1, 2).reshape(videos, -1, width))


class BranchScale(nn.Module):
    """A learned scale for each channel of a residual branch, with drop-path."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((width,), 1e-4))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return x * (self.scale * F.dropout(x.new_ones(len(x), 1, 1), _DROP_PATH))
        return x * self.scale


class TransformerBlock(nn.Module):
    """Pre-norm attention and MLP. With `halve`, the output keeps every second row."""

    def __init__(self, width: int, heads: int, window: int, *, halve: bool) -> None:
        super().__init__()
        self.halve = halve
        self.norm = nn.LayerNorm(width)
        self.attention = LocalAttention(width, heads, window, stride=2 if halve else 1)
        self.attention_scale = BranchScale(width)
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), narrow, BranchScale(width))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.norm(x) * mask
        if self.halve:
            image = (x + (1 - mask) * MASKED).unsqueeze(1).permute(0, 3, 1, 2)
            pooled = F.max_pool2d(image, (1, 3), (1, 2), (0, 1)).permute(0, 2, 3, 1).squeeze(1)
            mask = mask[:, ::2]
            x = pooled * mask
        x = x + self.attention_scale(self.attention(normed, mask))
        return x + self.mlp(x), mask


def _half_forward(layer: nn.Module, dtype: torch.dtype, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, dtype):
        return type(layer).forward(layer, x).float()


def with_half_precision[M: nn.Module](module: M, dtype: torch.dtype) -> M:
    """A copy whose wide products are in `dtype`. Its weights keep their names and their float32."""
    module = copy.deepcopy(module)
    for layer in module.modules():
        if isinstance(layer, TimeConv | nn.Linear) and is_wide(next(layer.parameters()).shape):
            # Unlike a closure, a partial follows its layer into a further copy.
            layer.forward = partial(_half_forward, layer, dtype)  # type: ignore[method-assign]
    return module
