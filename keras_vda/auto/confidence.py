"""How likely the chosen classes are to be right, judged without a label."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax

from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.common import Array

# A logistic regression, fitted once on the development cases of `scripts/auto_accuracy.py`.
SUPPORT, MARGIN, AGREEMENT, INTERCEPT = 3.4, 3.1, 3.7, -5.14
ESTIMATE_ERROR = 5.0  # points, on average; `docs/results.md` has the measurement
TEMPERATURES = (0.1, 20.0)


def estimated_accuracy(near: Neighborhood, unadapted: Array, chosen: Array) -> float:
    """As a share of 1.

    An image is trusted if source-only gives its class to it and its neighbours, if that class
    leads clearly, and if neighbours agree across the target.
    """
    support = near.smoothed(unadapted)[np.arange(len(chosen)), chosen.argmax(axis=1)]
    second, first = np.sort(chosen, axis=1)[:, -2:].T
    odds = SUPPORT * support + MARGIN * (first - second) + AGREEMENT * near.agreement(chosen).mean()
    return float(expit(odds + INTERCEPT).mean())


def temperature_for(probabilities: Array, accuracy: float) -> float:
    """The divisor of the logits that brings the mean confidence to `accuracy`, or nearest to it."""
    logits = np.log(probabilities.astype("float64").clip(1e-38))

    def excess(temperature: float) -> float:
        return softmax(logits / temperature, axis=1).max(axis=1).mean() - accuracy

    low, high = TEMPERATURES
    return low if excess(low) <= 0 else high if excess(high) >= 0 else brentq(excess, low, high)
