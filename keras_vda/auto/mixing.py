"""Mixes MCC, which expects even classes, with the candidates that do not."""

from typing import NamedTuple

import numpy as np

from keras_vda.auto.moves import without_doubtful_moves
from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.common import Array
from keras_vda.selection.collapse import class_shares

UNADAPTED_PART = 0.4  # of what MCC leaves; the rest is the alignment's
USUAL_WEIGHT = 0.7
AGREEMENT_FACTOR = 4.0
MOST_WEIGHT = 0.9


class Mixture(NamedTuple):
    probabilities: Array
    mcc_weight: float


def mix(near: Neighborhood, unadapted: Array, aligned: Array, mcc: Array) -> Mixture:
    """MCC counts less the more it changes the class shares, and more if neighbours agree more."""
    cautious = UNADAPTED_PART * unadapted + (1 - UNADAPTED_PART) * aligned
    reshared = np.abs(class_shares(mcc) - class_shares(aligned)).sum() / 2
    gained = near.agreement(mcc).mean() - near.agreement(aligned).mean()
    weight = float(np.clip(USUAL_WEIGHT - reshared + AGREEMENT_FACTOR * gained, 0, MOST_WEIGHT))
    # In a target that resembles no class, the others crowd into a few, and their shares mislead.
    weight = max(weight, MOST_WEIGHT * near.strangeness())
    checked = without_doubtful_moves(near, cautious, mcc)
    return Mixture(weight * checked + (1 - weight) * cautious, weight)
