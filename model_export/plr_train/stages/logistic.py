"""Logistic regression on a few videos, whose examples are many but far from independent."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.engine.manifest import Logistic

# One video's support [N, S], and whether each segment is right [N].
Examples = tuple[FloatArray, NDArray[np.bool_]]

# A video counts as at most this many examples.
_A_VIDEO = 40
# Precisions of the Gaussian priors. It takes many videos to change how the kinds of support are weighed
# against each other, and few to change how bold the result is.
_WEIGHT_PULL, _SLOPE_PULL, _BIAS_PULL = 400.0, 4.0, 2.0
# One odd video must not be able to flatten confidence or turn it upside down.
_SLOPES = (0.6, 4.0)


def joined(videos: Sequence[Examples]) -> Examples:
    return np.concatenate([confidence_logits for confidence_logits, _ in videos]), np.concatenate(
        [right for _, right in videos]
    )


def fit_logistic(videos: Sequence[Examples], prior: Logistic) -> Logistic:
    confidence_logits, right = joined(videos)
    worth = np.concatenate([np.full(len(r), min(1, _A_VIDEO / max(len(r), 1))) for _, r in videos])

    def solve(inputs: FloatArray, start: Sequence[float], pull: Sequence[float]) -> FloatArray:
        """The most probable coefficients, the bias last, by Newton's method with short steps."""
        design, found = np.column_stack([inputs, np.ones(len(inputs))]), np.array(start)
        for _ in range(60):
            chance = Logistic(weights=tuple(found), bias=0)(design)
            gradient = design.T @ (worth * (chance - right)) + pull * (found - start)
            step = np.linalg.solve(design.T * (worth * chance * (1 - chance)) @ design + np.diag(pull), gradient)
            found = found - step / max(1.0, 4 * np.abs(step).max())
        return found

    fitted = solve(confidence_logits, [*prior.weights, prior.bias], [_WEIGHT_PULL] * len(prior.weights) + [_BIAS_PULL])
    logit = (confidence_logits @ fitted[:-1] + fitted[-1])[:, None]
    slope = float(np.clip(solve(logit, [1, 0], [_SLOPE_PULL, _BIAS_PULL])[0], *_SLOPES))
    shift = solve(logit, [slope, 0], [1e9, _BIAS_PULL])[1]
    return Logistic(weights=tuple((slope * fitted[:-1]).tolist()), bias=float(slope * fitted[-1] + shift))
