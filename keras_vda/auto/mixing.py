"""Mixes MCC, which expects even classes, with the candidates that do not."""

from typing import NamedTuple

import numpy as np

from keras_vda.auto.moves import without_doubtful_moves
from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.common import Array
from keras_vda.selection.collapse import class_shares

UNADAPTED_PART = 0.5  # at most, of what MCC leaves; the rest is the alignment's
MISLED, SOUND = 0.6, 0.85  # in the share of images on which source-only and the alignment concur
# The fewer the classes, the more strictly MCC evens them out within each batch.
CLASS_COUNTS, USUAL_WEIGHTS = (2, 32), (0.24, 0.8)
MOST_WEIGHT = 0.9


class Mixture(NamedTuple):
    probabilities: Array
    mcc_weight: float
    unadapted_weight: float = 0.0


def mix(near: Neighborhood, unadapted: Array, aligned: Array, mcc: Array) -> Mixture:
    """MCC counts less the more it changes the class shares, and more if neighbours agree more."""
    concurring = (unadapted.argmax(axis=1) == aligned.argmax(axis=1)).mean()
    part = float(np.interp(concurring, (MISLED, SOUND), (0, UNADAPTED_PART)))
    cautious = part * unadapted + (1 - part) * aligned
    usual = np.interp(np.log(mcc.shape[1]), np.log(CLASS_COUNTS), USUAL_WEIGHTS)
    reshared = np.abs(class_shares(mcc) - class_shares(aligned)).sum() / 2
    gained = near.agreement(mcc).mean() - near.agreement(aligned).mean()
    weight = float(np.clip(usual - reshared + gained, 0, MOST_WEIGHT))
    # In a target that resembles no class, the others crowd into a few, and their shares mislead.
    weight = max(weight, MOST_WEIGHT * near.novelty())
    checked = without_doubtful_moves(near, cautious, mcc)
    return Mixture(weight * checked + (1 - weight) * cautious, weight, (1 - weight) * part)
