"""MixVal (Hu et al., NeurIPS 2023): does a blend of two target rows keep its main row's class?"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_vda.common import Array
from keras_vda.data.feeding.rows import ArrayTable, FileTable

PAIRING_BATCH = 128  # the authors pair rows by reversing each batch of this size


def mixval(
    predict: Callable[[Any], Array], inputs: Any, probabilities: Array, ratio: float = 0.55
) -> float:
    """The mean of that share over pairs from one predicted class and over pairs from two.

    Args:
        predict: Maps a batch of inputs to probabilities.
        inputs: The target: an array, or a dict of arrays.
        probabilities: What `predict` gives for it.
        ratio: The main row's share of a blend.
    """
    table = inputs if isinstance(inputs, ArrayTable | FileTable) else ArrayTable(inputs)
    classes = probabilities.argmax(axis=1)
    shares = []
    for same_class in (False, True):
        order = np.argsort(classes, kind="stable") if same_class else np.arange(len(classes))
        kept: list[bool] = []
        for first in range(0, len(order), PAIRING_BATCH):
            main = order[first : first + PAIRING_BATCH]
            other = main[::-1]
            wanted = ((classes[main] == classes[other]) == same_class) & (main != other)
            if wanted.any():
                batch, _ = table.take(main, (0,))
                blend = keras.tree.map_structure(
                    lambda x, rows=wanted: (ratio * x + (1 - ratio) * x[::-1])[rows], batch
                )
                kept += (predict(blend).argmax(axis=1) == classes[main[wanted]]).tolist()
        if kept:
            shares.append(np.mean(kept))
    return float(np.mean(shares)) if shares else 0.0
