"""Tells a model that no score should favour. Several scores are at their highest for one."""

import math

import numpy as np

from keras_vda.common import Array

DISQUALIFIED = -math.inf
COLLAPSED_SHARE = 0.9  # of the rows in one class
SHRUNK_VARIETY = 0.5  # of the unadapted model's effective classes
FEWEST_FOR_COLLAPSE = 10  # rows; fewer may well be of one class


def class_shares(probabilities: Array) -> Array:
    rows, classes = probabilities.shape
    return np.bincount(probabilities.argmax(axis=1), minlength=classes) / rows


def effective_classes(probabilities: Array) -> float:
    """The number of equally common classes that would be as varied as the predicted ones."""
    shares = class_shares(probabilities)
    return float(np.exp(-(shares * np.log(shares.clip(1e-30))).sum()))


def is_one_class(probabilities: Array) -> bool:
    enough = len(probabilities) >= FEWEST_FOR_COLLAPSE
    return enough and bool(class_shares(probabilities).max() >= COLLAPSED_SHARE)


def has_narrowed(probabilities: Array, unadapted: Array) -> bool:
    enough = len(probabilities) >= FEWEST_FOR_COLLAPSE
    return enough and effective_classes(probabilities) < SHRUNK_VARIETY * effective_classes(
        unadapted
    )


def is_usable(probabilities: Array, unadapted: Array | None = None) -> bool:
    """Whether the predictions are finite and have not collapsed.

    Args:
        probabilities: A model's, for the target.
        unadapted: The source-only model's. With them, a collapse to a few classes is caught too.
    """
    if not np.isfinite(probabilities).all() or is_one_class(probabilities):
        return False
    return unadapted is None or not has_narrowed(probabilities, unadapted)
