"""EnsV (Hu et al., NeurIPS 2024): candidates are judged by their own vote."""

from collections.abc import Sequence

import numpy as np

from keras_vda.common import Array
from keras_vda.selection.collapse import DISQUALIFIED, is_usable


def ensv(candidates: Sequence[Array]) -> list[float]:
    """For each candidate's probabilities, the share of rows on which it agrees with their mean.

    It reads one candidate at a time, so they may be memory-mapped. A collapsed or non-finite one
    has no vote and scores −∞.

    >>> ensv([np.eye(2)[[0, 1, 1, 0]], np.eye(2)[[0, 1, 1, 0]], np.eye(2)[[0, 1, 0, 0]]])
    [1.0, 1.0, 0.75]
    """
    usable = [i for i, probabilities in enumerate(candidates) if is_usable(probabilities)]
    scores = [DISQUALIFIED] * len(candidates)
    if usable:
        consensus = np.argmax(sum(candidates[i] for i in usable), axis=1)
        for i in usable:
            scores[i] = float((candidates[i].argmax(axis=1) == consensus).mean())
    return scores
