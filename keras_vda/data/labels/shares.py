"""Class shares: those of a model's answers, and those that the user has stated."""

from collections.abc import Sequence

import numpy as np

from keras_vda.common import Array
from keras_vda.data.labels.names import class_key
from keras_vda.errors import InputError, abridged
from keras_vda_launcher.shares import EVEN, shares_in

LEAST_TOTAL = 0.85  # rough shares need not add up exactly


def class_shares(scores: Array) -> Array:
    """Of the rows whose highest score is each class's."""
    rows, classes = scores.shape
    return np.bincount(scores.argmax(axis=1), minlength=classes) / rows


def class_shares_of(stated: Sequence[str], class_names: Sequence[str]) -> Array | None:
    """A share for each class, which is NaN if it was left out. None if nothing was stated."""
    if not stated:
        return None
    if EVEN in stated:
        return np.full(len(class_names), 1 / len(class_names))
    places = {class_key(name): place for place, name in enumerate(class_names)}
    shares = np.full(len(class_names), np.nan)
    for name, share in shares_in(stated):
        place = class_names.index(name) if name in class_names else places.get(class_key(name))
        if place is None:
            raise InputError(
                f"--target-shares names {name!r:.60}, which is no class. Each entry takes one "
                f"of {abridged(class_names, 10)}."
            )
        if not np.isnan(shares[place]):
            raise InputError(f"--target-shares names {class_names[place]} twice.")
        shares[place] = share
    if not shares.any():
        raise InputError("--target-shares gives every class a share of 0.")
    if shares.sum() < LEAST_TOTAL:  # it is NaN if a class is left out
        raise InputError(
            f"--target-shares names every class, but only {shares.sum():.0%} of the target."
        )
    return shares
