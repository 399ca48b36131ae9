"""Chooses the target images whose labels would teach most."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy
from sklearn.preprocessing import normalize

from keras_vda.auto.unknown import groups_of
from keras_vda.common import Array

POOL = 4000  # rows to choose among; the time grows with its square


def most_informative(
    blocks: Sequence[Array], probabilities: Array, foreign: Array, count: int
) -> list[int]:
    """A typical image of each foreign group, and then those that settle most doubt about the rest.

    That is greedy transductive experimental design: each label lowers a Gaussian process's
    variance at the images that look like it and get like answers, which count by their entropy.

    Args:
        blocks: Each backbone's features of the images.
        foreign: A flag for those that the model calls unknown.
        count: At most as many as there are images.
    """
    blocks = [normalize(block) for block in blocks]
    chosen = [int(group[0]) for group in groups_of(blocks[-1], foreign)[: count // 2]]
    centered = (block - block.mean(axis=0) for block in blocks)
    features = normalize(np.hstack([x / max(np.linalg.norm(x), 1e-6) for x in centered]))
    answers, doubt = normalize(probabilities), entropy(probabilities, axis=1) + 1e-9
    covariance = (features @ features.T) * (answers @ answers.T)
    for step in range(count):
        variances = covariance.diagonal() + 1  # a label's noise is the ridge of `few_labels.py`
        if step == len(chosen):
            gains = doubt @ covariance**2 / variances
            gains[chosen] = -np.inf
            chosen.append(int(gains.argmax()))
        row = covariance[chosen[step]]
        covariance -= np.outer(row, row / variances[chosen[step]])
    return chosen
