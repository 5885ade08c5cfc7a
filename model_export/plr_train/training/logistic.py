"""Logistic regression for a few weights and few examples."""

import numpy as np
from numpy.typing import NDArray

from plr.core.arrays import FloatArray
from plr.engine.manifest import Logistic

_PULL = 10.0


def fit_logistic(support: FloatArray, right: NDArray[np.bool_], prior: Logistic) -> Logistic:
    """The most probable weights under a Gaussian around `prior`, by Newton's method with short steps."""
    inputs = np.column_stack([support, np.ones(len(support))])
    start = np.array([*prior.weights, prior.bias])
    pull = np.array([_PULL] * len(prior.weights) + [0.5])
    weights = start
    for _ in range(100):
        chance = Logistic(weights=tuple(weights[:-1]), bias=weights[-1])(support)
        gradient = inputs.T @ (chance - right) + pull * (weights - start)
        step = np.linalg.solve(inputs.T * (chance * (1 - chance)) @ inputs + np.diag(pull), gradient)
        weights = weights - step / max(1.0, 4 * np.abs(step).max())
    return Logistic(weights=tuple(weights[:-1].tolist()), bias=float(weights[-1]))
