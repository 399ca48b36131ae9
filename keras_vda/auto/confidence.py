"""How likely the chosen classes are to be right, judged without a label."""

import numpy as np
from scipy.special import expit, logit, softmax

from keras_vda.auto.neighborhood import Neighborhood, beyond_chance, likeness_to_classes
from keras_vda.common import Array

# A logistic regression on `signs_of_truth`. `scripts/auto_accuracy.py --fit` fits one afresh.
COEFFICIENTS, INTERCEPT = (0.43, 0.56, 2.06, 0.82, 5.11), -1.73
ESTIMATE_ERROR = 6.0  # points, on average; `docs/results.md` has the measurement
TEMPERATURES = (0.1, 50.0)
BISECTIONS = 30


def signs_of_truth(near: Neighborhood, unadapted: Array, chosen: Array) -> Array:
    """Five numbers for each target image, each of which speaks for its chosen class."""
    rows, classes = np.arange(len(chosen)), chosen.argmax(axis=1)
    sureness = logit(chosen.max(axis=1).clip(1e-3, 1 - 1e-3))
    unadapted_support = near.smoothed(unadapted)[rows, classes]
    sizes = np.bincount(classes)[classes]
    agreeing = np.bincount(classes, near.agreement(chosen))[classes]
    class_agreement = beyond_chance(agreeing / sizes, sizes / len(chosen))
    likeness = likeness_to_classes(near.target, near.source, near.labels, chosen.shape[1])
    rivals = np.where(np.arange(chosen.shape[1]) == classes[:, None], -1, likeness)
    lead = (likeness[rows, classes] - rivals.max(axis=1)) / max(likeness.std(), 1e-6)
    familiarity = near.familiarity(likeness[rows, classes])
    return np.stack([sureness, unadapted_support, class_agreement, lead, familiarity], axis=1)


def chances_of_being_right(signs: Array) -> Array:
    return expit(signs @ COEFFICIENTS + INTERCEPT)


def tempered(probabilities: Array, chances: Array) -> Array:
    """Each row at the temperature that makes its top probability its chance. No order changes."""
    logits = _logits(probabilities)
    return softmax(logits / _temperatures(logits[:, None], chances)[:, None], axis=1)


def temperature_for(probabilities: Array, accuracy: float) -> float:
    """The one divisor of the logits that brings the mean confidence to `accuracy`."""
    return float(_temperatures(_logits(probabilities)[None], np.array([accuracy]))[0])


def _temperatures(groups: Array, confidences: Array) -> Array:
    """For each group of rows of logits, what gives that mean confidence, or comes nearest."""
    low, high = (np.full(len(groups), limit) for limit in TEMPERATURES)
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        found = softmax(groups / middle[:, None, None], axis=2).max(axis=2).mean(axis=1)
        too_sure = found > confidences
        low, high = np.where(too_sure, middle, low), np.where(too_sure, high, middle)
    return middle


def _logits(probabilities: Array) -> Array:
    return np.log(probabilities.astype("float64").clip(1e-38))
