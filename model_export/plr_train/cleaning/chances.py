"""How likely a fault is, learnt with no label that is known to be sound.

Faults are planted in copies of the labels. The real labels are a mixture of sound ones and of ones that look like the
planted. Telling real from planted therefore shows both what a fault looks like and how many there are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plr.core.arrays import FloatArray, IntArray, logit

# Before the labels are seen, each kind of fault is taken to be this common, give or take this much in its log.
_USUAL_SHARE, _SHARE_SPREAD = 0.01, 1.5
# With a weaker pull, steep weights can pass the real faults off as odd sound labels, and their number falls to 0.
_WEIGHT_PULL = 2.0
# With fewer planted faults of a kind, nothing is said of that kind.
_FEWEST_PLANTED = 12
# For the cues of `Scene.class_cues`.
_USUAL_CLASS_WEIGHTS = (0.5, 0.5, 0.3, 0.7, 0.3, 0.5, 0.2, 0.3)


def _minimise(loss: Callable[[], Tensor], *values: Tensor) -> None:
    optimiser = torch.optim.LBFGS(
        [value.requires_grad_() for value in values], max_iter=150, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        (found := loss()).backward()
        return found

    optimiser.step(closure)


def fit_class_weights(cues: FloatArray, labels: IntArray) -> FloatArray:
    """The weights of cues [N, C, K] that best foretell these labels, some of which are wrong."""
    usual, values = torch.tensor(_USUAL_CLASS_WEIGHTS).double(), torch.from_numpy(cues).double()
    weights, wrong = usual.clone(), torch.tensor(-3.0).double()

    def loss() -> Tensor:
        chances = (values @ weights).softmax(dim=1)[torch.arange(len(labels)), labels]
        given = (1 - wrong.sigmoid()) * chances + wrong.sigmoid() / cues.shape[1]
        return 5 * (weights - usual).square().sum() + (wrong + 3).square() / 4 - given.log().sum()

    _minimise(loss, weights, wrong)
    return weights.numpy(force=True)


class Mixture(NamedTuple):
    """Turns cues into the chance of each of K kinds of fault."""

    mean: FloatArray
    std: FloatArray
    weights: FloatArray  # [cues, K]
    # The log of the odds of each kind against none, at the mean.
    bias: FloatArray

    def chances(self, cues: FloatArray) -> FloatArray:
        odds = np.pad((cues - self.mean) / self.std @ self.weights + self.bias, [(0, 0), (1, 0)])
        return np.exp(odds - np.logaddexp.reduce(odds, axis=1, keepdims=True))[:, 1:]


def fit_among_many(real: FloatArray, planted: FloatArray, segments: int) -> Mixture:
    """For one kind of fault whose candidates are nearly all far from it, which leaves a mixture unsure of their number.

    That is counted instead: the real candidates that score as high as the better half of the planted are half of them.
    """
    first = fit_mixture(real, [planted], segments)
    if not first.weights.any():
        return first
    own, known = ((cues - first.mean) / first.std @ first.weights for cues in (real, planted))
    count = min(np.count_nonzero(own >= np.quantile(known, 1 - share)) / share for share in (0.4, 0.55, 0.7))
    return fit_mixture(real, [planted], segments, (count + 0.5) / segments, 0.05)


def fit_mixture(
    real: FloatArray,
    planted: Sequence[FloatArray],
    segments: int,
    share: float = _USUAL_SHARE,
    spread: float = _SHARE_SPREAD,
) -> Mixture:
    """The cues of the real candidates, which come from this many segments, and those of each kind of planted fault."""
    weights, bias = np.zeros((real.shape[1], len(planted))), np.full(len(planted), -100.0)
    kinds = [kind for kind, own in enumerate(planted) if len(own) >= _FEWEST_PLANTED]
    if not (kinds and len(real)):
        return Mixture(np.zeros(real.shape[1]), np.ones(real.shape[1]), weights, bias)
    groups = [real, *(planted[kind] for kind in kinds)]
    mean, std = np.vstack(groups).mean(axis=0), np.vstack(groups).std(axis=0) + 0.05
    cues = torch.from_numpy((np.vstack(groups) - mean) / std)
    sizes = torch.tensor(list(map(len, groups)))
    group = torch.arange(len(groups)).repeat_interleave(sizes)
    usual = float(logit(np.array(min(share * segments / len(real), 0.8))))
    slopes, offsets = torch.zeros(real.shape[1], len(kinds)).double(), torch.zeros(len(kinds)).double()
    odds = torch.full((len(kinds),), usual).double()

    def loss() -> Tensor:
        # The log of each kind's density over that of sound labels, which comes first.
        ratios, shares = (torch.nn.functional.pad(part, (1, 0)) for part in (cues @ slopes + offsets, odds))
        mixed = (ratios + shares.log_softmax(dim=0)).logsumexp(dim=1, keepdim=True)
        scores = torch.cat([mixed, ratios[:, 1:]], dim=1) + sizes.log()
        prior = _WEIGHT_PULL * slopes.square().sum() + ((odds - usual) / spread).square().sum()
        return torch.nn.functional.cross_entropy(scores, group, reduction="sum") + prior / 2

    _minimise(loss, slopes, offsets, odds)
    weights[:, kinds], bias[kinds] = slopes.numpy(force=True), (offsets + odds).numpy(force=True)
    return Mixture(mean, std, weights, bias)
