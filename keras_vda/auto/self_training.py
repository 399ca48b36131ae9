"""Carries a source classifier over to the target, with the help of the target's own structure."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve
from scipy.special import softmax
from sklearn.preprocessing import normalize

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.common import Array

# The most that an empty class is favoured, as a share of the mean top logit. More helps targets
# with even classes and harms the others; chosen on the study's cases.
BALANCE = 0.4


class Adapted(NamedTuple):
    offset: Array  # from the source's features to the target's
    logits: Array


def self_train(target: Array, centers: Array, weights: Array, rounds: int = 10) -> Adapted:
    """Estimates the offset between the domains and the target's classes, each from the other.

    Subtracting each domain's mean would remove the offset only if both held the classes in equal
    shares. In each round, the other target images also vote on an image's class.

    Args:
        target: Its features.
        centers: Of the source's classes.
        weights: From features to logits, whose mean over the classes is zero.
        rounds: By ten, the labels have all but settled.
    """
    mean = target.mean(axis=0)
    centered, votes = (target - mean) @ weights, LeaveOneOut(target - mean)
    top, bias = centered.max(axis=1).mean(), np.zeros(len(centers))
    probabilities = softmax(target @ weights, axis=1)
    for _ in range(rounds):
        shares = probabilities.mean(axis=0)
        aligned = centered + shares @ centers @ weights
        logits = aligned + LOGIT_SCALE * votes.predict(probabilities - shares)
        bias = balanced(logits, bias, shares, top, rounds)
        probabilities = softmax(logits + bias, axis=1)
    return Adapted(mean - shares @ centers, logits + bias)


class LeaveOneOut:
    """Ridge regression that predicts each row's values from those of all the other rows.

    No image can then confirm its own pseudo-label.
    """

    def __init__(self, rows: Array) -> None:
        self._rows = normalize(rows)
        scatter = self._rows.T @ self._rows + np.eye(rows.shape[1], dtype=rows.dtype)
        self._solved = solve(scatter, self._rows.T, assume_a="pos")
        self._leverage = np.einsum("nd,dn->n", self._rows, self._solved)[:, None]

    def predict(self, values: Array) -> Array:
        fitted = self._rows @ (self._solved @ values.astype(self._rows.dtype))
        return (fitted - self._leverage * values) / (1 - self._leverage)


def balanced(logits: Array, bias: Array, shares: Array, top: float, rounds: int) -> Array:
    """Favours small classes, but too little to fill one that the target clearly lacks.

    Args:
        bias: Of each class, so far.
        top: The mean top logit.
    """
    # The less even the classes look, the less reason there is to think that they are.
    limit = BALANCE * top / (len(shares) * shares @ shares)
    for _ in range(rounds):
        shares = softmax(logits + bias, axis=1).mean(axis=0)
        wanted = limit * (1 - shares / (shares @ shares))
        bias = bias + (wanted - bias) / (2 + limit)  # a whole step would overshoot
    return bias
