"""How likely the chosen classes are to be right, judged without a label."""

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn.preprocessing import normalize

from keras_vda.auto.neighborhood import (
    Neighborhood,
    beyond_chance,
    class_centers,
    likeness_to_classes,
)
from keras_vda.common import Array

# A logistic regression on `signs_of_truth`. `scripts/auto_accuracy.py --fit` fits one afresh.
COEFFICIENTS = {
    "sureness": 0.45,
    "MCC's support": 1.36,
    "lead": 0.36,
    "aligned lead": 0.46,
    "class's agreement": 1.51,
    "class's familiarity": 4.53,
    "class's size": -0.72,
    "MCC's mean support": 2.87,
    "source-only's mean support": -2.75,
    "images for each class": -0.35,
}
INTERCEPT = -1.89
AMPLE_IMAGES = 100  # for each class: the formula was fitted on no larger targets
ESTIMATE_ERROR = 6.0  # points, on average; `docs/results.md` has the measurement
TEMPERATURES = (0.1, 50.0)
BISECTIONS = 30


def signs_of_truth(
    near: Neighborhood, unadapted: Array, chosen: Array, mcc: Array | None = None
) -> Array:
    """For each target image, a row of numbers that speak for or against its chosen class.

    Args:
        mcc: MCC's probabilities, if it was trained.
    """
    (count, num_classes), classes = chosen.shape, chosen.argmax(axis=1)
    own, sizes = (np.arange(count), classes), np.bincount(classes)[classes]

    def class_mean(values: Array) -> Array:
        return np.bincount(classes, values)[classes] / sizes

    offset = (near.target - class_centers(near.source, near.labels, num_classes)[classes]).mean(0)
    likeness, aligned_likeness = (
        likeness_to_classes(rows, near.source, near.labels, num_classes)
        for rows in (near.target, normalize(near.target - offset))
    )
    mcc_support = near.smoothed(unadapted if mcc is None else mcc)[own]
    # Without its offset, even a target that is all one blur lands on a class's centre.
    familiarity = (1 - near.strangeness()) * near.familiarity(aligned_likeness[own])
    signs = {
        "sureness": logit(chosen[own].clip(1e-3, 1 - 1e-3)),
        "MCC's support": mcc_support,
        "lead": _lead(likeness, classes),
        "aligned lead": _lead(aligned_likeness, classes),
        "class's agreement": beyond_chance(class_mean(near.agreement(chosen)), sizes / count),
        "class's familiarity": class_mean(familiarity),
        "class's size": np.log(sizes / sizes.mean()),
        "MCC's mean support": mcc_support.mean(),
        "source-only's mean support": near.smoothed(unadapted)[own].mean(),
        "images for each class": np.log(min(count / num_classes, AMPLE_IMAGES)),
    }
    return np.stack(np.broadcast_arrays(*(signs[name] for name in COEFFICIENTS)), axis=1)


def _lead(likeness: Array, classes: Array) -> Array:
    """How much more each image is like its class than like any other, in standard deviations."""
    is_own = np.arange(likeness.shape[1]) == classes[:, None]
    rival = np.where(is_own, -1, likeness).max(axis=1)
    return (likeness[is_own] - rival) / max(likeness.std(), 1e-6)


def chances_of_being_right(signs: Array) -> Array:
    return expit(signs @ list(COEFFICIENTS.values()) + INTERCEPT)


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
