"""Scores of how sure, and how varied, the target's predictions are.

They resemble what MCC optimises, so they are no independent check of it.
"""

import numpy as np
from scipy.special import entr, softmax

from keras_vda.common import Array

BLOCK_ELEMENTS = 2**22  # of a rows × rows matrix that is never held whole


def entropy(probabilities: Array) -> float:
    """Minus the mean entropy of the predictions.

    >>> round(entropy(np.array([[0.5, 0.5], [1.0, 0.0]])), 4)  # −(log 2 + 0) / 2
    -0.3466
    """
    return -float(entr(probabilities).sum(axis=1, dtype="float64").mean())


def information_maximization(probabilities: Array) -> float:
    """The entropy of the mean prediction, less the mean entropy. It favours even class shares."""
    shares = np.mean(probabilities, axis=0, dtype="float64")
    return float(entr(shares).sum()) + entropy(probabilities)


def bnm(probabilities: Array) -> float:
    """The nuclear norm of the predictions (Cui et al., CVPR 2020), over the largest it can be.

    >>> round(bnm(np.eye(3)[[0, 1, 2, 0, 1, 2]]), 4)
    1.0
    """
    rows, classes = probabilities.shape
    # The K × K Gram matrix holds the singular values, whatever the number of rows.
    blocks = (block.astype("float64") for block in _blocks(probabilities, classes))
    eigenvalues = np.linalg.eigvalsh(sum(block.T @ block for block in blocks))
    return float(np.sqrt(eigenvalues.clip(0)).sum() / np.sqrt(rows * min(rows, classes)))


def snd(probabilities: Array, temperature: float = 0.05) -> float:
    """Soft neighbourhood density (Saito et al., ICCV 2021). Its time is quadratic in the rows."""
    rows = len(probabilities)
    if rows < 2:
        return 0.0
    directions = probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True)
    total, first = 0.0, 0
    for block in _blocks(directions, rows):
        similarity = block @ directions.T / temperature
        np.fill_diagonal(similarity[:, first:], -np.inf)  # no row is its own neighbour
        total += float(entr(softmax(similarity, axis=1)).sum(dtype="float64"))
        first += len(block)
    return total / rows


def _blocks(array: Array, width: int) -> list[Array]:
    height = max(1, BLOCK_ELEMENTS // width)
    return [array[first : first + height] for first in range(0, len(array), height)]
