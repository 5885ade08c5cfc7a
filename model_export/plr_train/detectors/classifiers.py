"""Window classifiers for sensor signals: a CNN beside a BiLSTM for each scale. They stand in for a detector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_STEM_KERNELS = (3, 7, 15)
_FOCAL, _TRIPLET, _SMOOTHING = 0.2, 0.1, 0.1


def _unit(inputs: int, outputs: int, kernel: int, pool: bool = True) -> nn.Module:
    conv = nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    # Pooling before ReLU gives the same values with half the work.
    return nn.Sequential(conv, nn.BatchNorm1d(outputs), nn.MaxPool1d(2) if pool else nn.Identity(), nn.ReLU())


def _half_of(batch: Tensor) -> Tensor:
    return torch.rand_like(batch[:, :1, :1]) < 0.5


class WindowClassifier(nn.Module):
    """With 64 filters, 6 channels and 6 outputs, it has the published model's 1.41 million weights."""

    def __init__(self, channels: int, outputs: int, filters: int) -> None:
        super().__init__()
        self.stems = nn.ModuleList(_unit(channels, filters, kernel) for kernel in _STEM_KERNELS)
        stem, wide, narrow = len(_STEM_KERNELS) * filters, 4 * filters, 2 * filters
        self.convs = nn.Sequential(_unit(stem, wide, 5), _unit(wide, wide, 3), _unit(wide, narrow, 3, pool=False))
        self.lstm, self.dropout = nn.LSTM(stem, narrow, bidirectional=True), nn.Dropout(0.3)
        # The second layer is read at the last step only, where its backward half has taken just one.
        self.onwards, self.backwards = nn.LSTM(2 * narrow, narrow), nn.LSTM(2 * narrow, narrow)
        self.head = nn.Sequential(
            nn.Linear(3 * narrow, wide), nn.ReLU(), nn.Dropout(0.4), nn.Linear(wide, narrow), nn.ReLU()
        )
        self.out = nn.Sequential(nn.Dropout(0.3), nn.Linear(narrow, outputs))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """[N, channels, samples] -> logits, and the embedding before them"""
        stem = torch.cat([unit(x) for unit in self.stems], dim=1)
        first = self.dropout(self.lstm(stem.permute(2, 0, 1))[0])
        last = self.onwards(first)[0][-1], self.backwards(first[-1:])[0][0]
        embedding = self.head(torch.cat([self.convs(stem).mean(dim=2), *last], dim=1))
        return self.out(embedding), embedding


class WindowClassifiers(nn.Module):
    """The scales share no weights. Each reads the middle of the longest window."""

    def __init__(self, channels: int, classes: int, lengths: list[int], filters: int) -> None:
        super().__init__()
        self.lengths = lengths
        self.standardise = nn.BatchNorm1d(channels, eps=1e-12, momentum=None, affine=False)
        self.scales = nn.ModuleList(WindowClassifier(channels, 1 + classes, filters) for _ in lengths)

    def _each(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        firsts = [max(self.lengths) // 2 - length // 2 for length in self.lengths]
        return [net(x[..., a : a + n]) for net, a, n in zip(self.scales, firsts, self.lengths, strict=True)]

    def _standard(self, windows: Tensor) -> Tensor:
        return self.standardise(windows.transpose(1, 2)).clamp(-20, 20)

    def forward(self, windows: Tensor) -> Tensor:
        """[N, samples, channels] -> chances [N, scales, 1 + C], the background first"""
        return torch.stack([logits for logits, _ in self._each(self._standard(windows))], dim=1).softmax(dim=2)

    def loss(self, windows: Tensor, states: Tensor) -> Tensor:
        """Smoothed cross-entropy, focal and batch-hard triplet losses, after gain, noise and mixup."""
        x = self._standard(windows)
        x = x * (1 + _half_of(x) * 0.4 * (torch.rand_like(x[:, :1, :1]) - 0.5))
        x = x + _half_of(x) * 0.1 * x.std(dim=2, keepdim=True) * torch.randn_like(x)
        share = torch.distributions.Beta(0.3, 0.3).sample()
        share = torch.maximum(share, 1 - share)
        x, same = torch.lerp(x.roll(1, dims=0), x, share.item()), states[:, None] == states
        losses = []
        for logits, embedding in self._each(x):
            for own, weight in ((states, share), (states.roll(1), 1 - share)):
                plain = F.cross_entropy(logits, own, reduction="none")
                focal = ((1 - (-plain).exp()) ** 2 * plain).mean()
                losses.append(weight * (F.cross_entropy(logits, own, label_smoothing=_SMOOTHING) + _FOCAL * focal))
            apart = torch.cdist(embedding, embedding)
            hardest = (apart * same).amax(dim=1) - apart.masked_fill(same, torch.inf).amin(dim=1)
            losses.append(_TRIPLET * F.relu(hardest + 1).mean())
        return torch.stack(losses).sum() / len(self.scales)
