"""Tells a model that no score should favour. Several scores are at their highest for one."""

import math
from collections.abc import Sequence

import numpy as np

from keras_vda.common import Array
from keras_vda.data.labels.shares import class_shares

DISQUALIFIED = -math.inf
VARIETY_FACTOR = 2.0  # by which predictions may be less varied than the target, or more
FEWEST_FOR_COLLAPSE = 10  # rows; fewer may well be of one class


def effective_classes(shares: Array) -> float:
    """The number of equally common classes that would be as varied."""
    return float(np.exp(-(shares * np.log(shares.clip(1e-30))).sum()))


def is_narrower(shares: Array, others: Array) -> bool:
    """Whether they have far fewer effective classes beyond the first.

    >>> mostly_one, even = np.array([0.95, 0.05]), np.array([0.5, 0.5])
    >>> is_narrower(mostly_one, even), is_narrower(mostly_one, mostly_one)
    (True, False)
    """
    return VARIETY_FACTOR * (effective_classes(shares) - 1) < effective_classes(others) - 1


def has_collapsed(probabilities: Array, shares: Array | None = None) -> bool:
    """Against the target's class `shares`. Without them, only if every row is in one class."""
    if len(probabilities) < FEWEST_FOR_COLLAPSE:
        return False
    found = class_shares(probabilities)
    return bool(found.max() == 1) if shares is None else is_narrower(found, shares)


def collapse_in(probabilities: Array, shares: Array | None, names: Sequence[str]) -> str | None:
    """A clause that says how they have collapsed, if they have."""
    if not has_collapsed(probabilities, shares):
        return None
    found = class_shares(probabilities)
    if found.max() > 0.5:
        return f"{found.max():.0%} of the target is classified as {names[int(found.argmax())]}"
    return f"the predictions keep to about {effective_classes(found):.0f} classes"


def is_usable(probabilities: Array, shares: Array | None = None) -> bool:
    """Whether a model's probabilities for the target are finite and have not collapsed.

    Nor may they put most of it in other classes than its `shares` do. A model that renames the
    commonest class is as varied, and agrees as well with the neighbours, as one that is right.

    >>> wrong = np.eye(2)[[0] * 9 + [1]]
    >>> is_usable(wrong, np.array([0.9, 0.1])), is_usable(wrong, np.array([0.1, 0.9]))
    (True, False)
    """
    if not np.isfinite(probabilities).all() or has_collapsed(probabilities, shares):
        return False
    if shares is None or len(probabilities) < FEWEST_FOR_COLLAPSE:
        return True
    common = zip(class_shares(probabilities), shares, strict=False)  # one may have (unknown) too
    return bool(sum(map(min, common)) >= 0.5)
