"""What a fit leaves: a linear classifier of scaled rows, which classifies each on its own."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.utils import gen_batches

from keras_vda.common import Array

ROWS_AT_ONCE = 4096
MAX_ITERATIONS = 100  # by then, next to no row changes its class any more


class Scaling(Protocol):
    def __call__(self, rows: Array) -> Array: ...


class Linear(NamedTuple):
    weights: Array
    bias: Array

    def logits(self, features: Array) -> Array:
        return features @ self.weights + self.bias


class Classifier(NamedTuple):
    scaling: Scaling
    linear: Linear

    def __call__(self, rows: Array) -> Array:
        """Their probabilities."""
        batches = gen_batches(len(rows), ROWS_AT_ONCE)
        logits = [self.linear.logits(self.scaling(rows[batch])) for batch in batches]
        return softmax(np.concatenate(logits, dtype="float64"), axis=1)


def softmax_regression(rows: Array, labels: Array, weights: Array, penalty: float) -> Linear:
    """Logistic regression to soft labels, which scikit-learn's does not take.

    Args:
        weights: Of the rows, in the loss.
        penalty: On half the squared coefficients, the bias among them.
    """
    rows = np.c_[rows, np.ones(len(rows), rows.dtype)]
    labels, weights = labels.astype(rows.dtype), weights.astype(rows.dtype)[:, None]

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        coefficients = flat.reshape(rows.shape[1], -1)
        logs = log_softmax(rows @ coefficients.astype(rows.dtype), axis=1)
        loss = penalty / 2 * flat @ flat - (weights * labels * logs).sum(dtype="float64")
        return loss, penalty * flat + (rows.T @ (weights * (np.exp(logs) - labels))).ravel()

    start, options = np.zeros(rows.shape[1] * labels.shape[1]), {"maxiter": MAX_ITERATIONS}
    found = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options).x
    coefficients = found.reshape(rows.shape[1], -1).astype(rows.dtype)
    return Linear(coefficients[:-1], coefficients[-1])
