"""Undoes the moves of adaptation that the features speak against.

MCC evens out the classes. In an imbalanced target it does so by handing part of a large class to a
small one, and those images still look like the class that they left.
"""

import numpy as np

from keras_vda.auto.neighborhood import Neighborhood, likeness_to_classes
from keras_vda.common import Array

LEAST_SUPPORT = -0.5


def without_doubtful_moves(near: Neighborhood, unadapted: Array, adapted: Array) -> Array:
    """`adapted`, but `unadapted` for the images of a move that has too little support.

    A move is all the images that went from one class to one other. Its support is how much more
    they resemble the new class than the old, in the source and among the target images that
    stayed, plus the new class's lead in probability.
    """
    rows, num_classes = np.arange(len(adapted)), adapted.shape[1]
    old, new = unadapted.argmax(axis=1), adapted.argmax(axis=1)
    stayed = old == new
    support = adapted[rows, new] - adapted[rows, old]
    for others, labels in ((near.source, near.labels), (near.target[stayed], new[stayed])):
        if len(labels):
            likeness = likeness_to_classes(near.target, others, labels, num_classes)
            lead = likeness[rows, new] - likeness[rows, old]
            spread = max(likeness[:, np.unique(labels)].std(), 1e-6)
            support += np.where(np.isin(new, labels) & np.isin(old, labels), lead / spread, 0)
    move = np.unique(old * num_classes + new, return_inverse=True)[1]
    mean_support = np.bincount(move, support) / np.bincount(move)
    return np.where(mean_support[move, None] < LEAST_SUPPORT, unadapted, adapted)
