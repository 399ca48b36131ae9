"""Matches the class shares that the user has stated with the task's classes."""

from collections.abc import Sequence

import numpy as np

from keras_vda.common import Array
from keras_vda.data.names import class_key
from keras_vda.errors import InputError, abridged
from keras_vda_launcher.shares import EVEN, shares_in

LEAST_TOTAL = 0.85  # rough shares need not add up exactly


def class_shares_of(stated: Sequence[str], class_names: Sequence[str]) -> Array | None:
    """A share for each class, which is NaN if it was left out. None if nothing was stated."""
    if not stated:
        return None
    if EVEN in stated:
        return np.full(len(class_names), 1 / len(class_names))
    places = {class_key(name): place for place, name in enumerate(class_names)}
    shares = np.full(len(class_names), np.nan)
    for name, share in shares_in(stated):
        if (place := places.get(class_key(name))) is None:
            raise InputError(
                f"--target-shares names {name!r:.60}, which is no class. Give the flag once for "
                f"each class. The classes are {abridged(class_names, 10)}."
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
