"""Carries a source classifier over to the target, with the help of the target's own structure."""

import numpy as np
from scipy.linalg import qr, solve
from scipy.special import softmax
from sklearn.preprocessing import normalize

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.common import Array

# The most that an empty class of an even target is favoured, in logits. More helps targets that
# have the expected shares and harms the others; chosen on the study's cases.
PULL = 3.5


class LeaveOneOut:
    """Ridge regression that predicts each row's values from those of all the other rows.

    No image can then confirm its own pseudo-label.
    """

    def __init__(self, features: Array) -> None:
        self.rows = rows = normalize(features - features.mean(axis=0))
        if len(rows) < rows.shape[1]:  # the same products, in fewer columns
            rows = qr(rows.T, mode="r")[0][: len(rows)].T
        scatter = rows.T @ rows + np.eye(rows.shape[1], dtype=rows.dtype)
        self._rows, self._solved = rows, solve(scatter, rows.T, assume_a="pos")
        self._leverage = np.einsum("nd,dn->n", rows, self._solved)[:, None]

    def predict(self, values: Array) -> Array:
        """Each as a difference from the mean."""
        values = (values - values.mean(axis=0)).astype(self._rows.dtype)
        fitted = self._rows @ (self._solved @ values)
        return (fitted - self._leverage * values) / (1 - self._leverage)


def self_train(
    aligned: Array,
    votes: LeaveOneOut,
    shares: Array,
    centers: Array | None = None,
    given: tuple[Array, Array] | None = None,
    rounds: int = 10,
) -> Array:
    """The logits after the other target images have voted on each image's class.

    Args:
        aligned: Logits whose offset was removed on the assumption of `shares`.
        shares: Those that are expected. The labels are drawn towards them, but not held to them.
        centers: The logits of the source's class centres. With them, the offset follows the labels.
        given: Some rows, and their true labels.
        rounds: By ten, the labels have all but settled.
    """
    logits, bias = aligned + np.log(shares), np.zeros(len(shares))
    pull = PULL / np.sqrt(len(shares) * shares + 0.02)  # rare classes are the first to be absorbed
    for _ in range(rounds):
        probabilities = softmax(logits + bias, axis=1)
        if given:
            probabilities[given[0]] = np.eye(len(shares))[given[1]]
        found = probabilities.mean(axis=0)
        logits = aligned + LOGIT_SCALE * votes.predict(probabilities) + np.log(shares + found)
        if centers is not None:
            logits += (found - shares) @ centers
        # The more the labels gather beyond the shares, the less reason there is to spread them.
        gathering = max(1, (found @ found) / (shares @ shares))
        bias = pulled(logits, bias, shares, pull / gathering**1.5)
    return logits + bias


def pulled(
    logits: Array, bias: Array, shares: Array, strength: Array | float, steps: int = 5
) -> Array:
    """Newton's steps towards a bias of `strength` times the part of its share that each lacks."""
    pull = strength / (shares + 0.02 / len(shares))
    for _ in range(steps):
        found = softmax(logits + bias, axis=1).mean(axis=0)
        slope = (found * (1 - found)).clip(shares.clip(max=1 / len(shares)) / 4) / 1.5
        bias = bias + ((pull * (shares - found) - bias) / (1 + pull * slope)).clip(-2, 2)
    return bias
