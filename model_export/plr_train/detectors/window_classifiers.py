"""Window classifiers for sensor signals: a CNN beside a BiLSTM for each scale. They take a detector's place."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from plr.core.arrays import FloatArray, IntArray
from plr.core.errors import InputError
from plr.engine.manifest import ModelSpec
from plr.engine.network import Network
from plr.inputs.signals.features import samples_in, windows_at
from plr.schemas.models import SignalFeatureSpec
from plr.schemas.records import Policy
from plr.timeline.fit import Labelled, fit_policy, values_to_try
from plr.timeline.stages import ScoredSpans, cut_out
from plr_train.data.augment import on_device
from plr_train.data.dataset import Dataset
from plr_train.data.videos import LabelledVideo
from plr_train.detectors.actionformer import ActionFormer
from plr_train.detectors.base import Detector, Signature, TargetSampler
from plr_train.options import Options
from plr_train.spans import Truth

_STEM_KERNELS = (3, 7, 15)
# The classifiers halve a window three times.
_FEWEST_SAMPLES = 8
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
        first, second = nn.Linear(3 * narrow, wide), nn.Linear(wide, narrow)
        self.head = nn.Sequential(first, nn.ReLU(), nn.Dropout(0.4), second, nn.ReLU())
        self.out = nn.Sequential(nn.Dropout(0.3), nn.Linear(narrow, outputs))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """[N, channels, samples] -> logits, and the embedding before them"""
        stem = torch.cat([unit(x) for unit in self.stems], dim=1)
        first = self.dropout(self.lstm(stem.permute(2, 0, 1))[0])
        last = self.onwards(first)[0][-1], self.backwards(first[-1:])[0][0]
        embedding = self.head(torch.cat([self.convs(stem).mean(dim=2), *last], dim=1))
        return self.out(embedding), embedding


def _stretches(videos: Sequence[LabelledVideo]) -> tuple[FloatArray, IntArray, IntArray]:
    """All segments and the gaps between them -> spans, states (0 for a gap, or 1 + the class) and videos' indices"""
    tables = []
    for index, video in enumerate(videos):
        # Overlapping labels become one hole each.
        holes = np.maximum.accumulate(video.spans[np.argsort(video.spans[:, 0])], axis=0)
        gaps = cut_out(ScoredSpans.of([(-0.5, video.rows - 0.5, 0, 0)]), holes).spans
        states = np.concatenate([video.labels + 1, np.zeros(len(gaps))])
        tables.append(np.column_stack([np.concatenate([video.spans, gaps]), states, np.full(len(states), index)]))
    table = np.concatenate(tables)
    return table[:, :2], table[:, 2].astype(np.int64), table[:, 3].astype(np.int64)


class WindowClassifiers(Detector):
    """The scales share no weights. Each reads the middle of the longest window of samples, and none the latent."""

    # Never read, but part of what names a run.
    decoding = staticmethod(ActionFormer.decoding)

    def __init__(self, classes: int, options: Options, signal_spec: SignalFeatureSpec | None) -> None:
        super().__init__()
        self.options, (self.signal_spec, self.lengths) = options, _window_lengths(options, signal_spec)
        channels = self.signal_spec.channels
        self.standardise = nn.BatchNorm1d(channels, eps=1e-12, momentum=None, affine=False)
        self.scales = nn.ModuleList(WindowClassifier(channels, 1 + classes, options.filters) for _ in self.lengths)

    @staticmethod
    def settle_options(options: Options, dataset: Dataset) -> Options:
        _window_lengths(options, dataset.signal_spec)
        return options

    def target_sampler(self, videos: Sequence[LabelledVideo]) -> TargetSampler:
        (spans, states, owners), length, per_row = _stretches(videos), max(self.lengths), self.signal_spec.samples
        # A state is drawn by the square root of its time: rare ones are seen, and common ones still favoured.
        durations = np.diff(spans)[:, 0]
        weights = durations / np.sqrt(np.bincount(states, durations))[states]
        chances = weights / weights.sum()

        def draw(truth: Truth, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
            """-> windows [N, samples, channels] and the states at their centres, from all videos, not the batch's"""
            picks, windows = rng.choice(len(chances), self.options.window_batch, p=chances), []
            centres = ((rng.uniform(spans[picks, 0], spans[picks, 1]) + 0.5) * per_row).astype(np.int64)
            for owner, centre in zip(owners[picks], centres, strict=True):
                first = int(np.clip((centre - length // 2) // per_row, 0, videos[owner].rows - 1))
                samples = samples_in(videos[owner].read(first, length // per_row + 2), self.signal_spec)
                windows.append(windows_at(samples, np.array([centre - first * per_row]), length))
            return on_device(np.concatenate(windows), truth.spans.device), on_device(states[picks], truth.spans.device)

        return draw

    @staticmethod
    def fit_policy(recordings: Sequence[Labelled], policy: Policy) -> Policy:
        """How the posteriors become detections."""
        start = policy.changed(decoder="durations", min_confidence=0)
        choices = {**values_to_try(start, recordings), "min_confidence": ()}
        return fit_policy(recordings, start, choices).changed(decoder="detections")

    def signature(self, latent: Tensor) -> Signature:
        windows = torch.zeros(7, max(self.lengths), self.signal_spec.channels)
        return Signature({"windows": windows}, ["chances"], {name: {0: "windows"} for name in ("windows", "chances")})

    def outputs(self, network: Network, spec: ModelSpec, features: FloatArray, latent: FloatArray) -> list[FloatArray]:
        centres = np.arange(min(len(features), 32)) * self.signal_spec.samples
        return [network.classify(windows_at(samples_in(features, self.signal_spec), centres, max(self.lengths)))]

    def _each(self, x: Tensor) -> list[tuple[Tensor, Tensor]]:
        firsts = [max(self.lengths) // 2 - length // 2 for length in self.lengths]
        return [net(x[..., a : a + n]) for net, a, n in zip(self.scales, firsts, self.lengths, strict=True)]

    def _standard(self, windows: Tensor) -> Tensor:
        return self.standardise(windows.transpose(1, 2)).clamp(-20, 20)

    def forward(self, windows: Tensor) -> Tensor:
        """[N, samples, channels] -> chances [N, scales, 1 + C], the background first"""
        return torch.stack([logits for logits, _ in self._each(self._standard(windows))], dim=1).softmax(dim=2)

    # Mixup reads a random number on the host, which a compiled step cannot.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def loss(self, latent: Tensor, mask: Tensor, targets: tuple[Tensor, Tensor]) -> Tensor:
        """Smoothed cross-entropy, focal and batch-hard triplet losses, after gain, noise and mixup."""
        windows, states = targets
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


def _window_lengths(options: Options, signal_spec: SignalFeatureSpec | None) -> tuple[SignalFeatureSpec, list[int]]:
    """-> the signal's spec, once it is known to suit, and each scale's length in samples"""
    if not (options.classifiers and signal_spec and signal_spec.keeps_samples):
        raise InputError(
            "window classifiers read the signals themselves; give --features tables with a time column, "
            "or .npy files with --sample-rate"
        )
    lengths = options.classifiers.samples(signal_spec)[0]
    if lengths[0] < _FEWEST_SAMPLES:
        held = f"{lengths[0]} samples, under {_FEWEST_SAMPLES}"
        raise InputError(f"the shortest scale holds {held}; lengthen --set scales")
    return signal_spec, lengths
