"""Chooses the target images whose labels would teach most."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from keras_vda.auto.unknown import groups_of
from keras_vda.common import Array


def most_informative(
    blocks: Sequence[Array], probabilities: Array, foreign: Array, count: int, seed: int
) -> Array:
    """A typical image of each foreign group, and then CLUE's choice (Prabhu et al., 2021).

    CLUE clusters the images, each weighted by its entropy, and takes those nearest the centres.

    Args:
        blocks: Each backbone's features of the images.
        foreign: A flag for those that the model calls unknown.
        count: At most as many as there are images.
    """
    blocks = [normalize(block) for block in blocks]
    typical = [group[0] for group in groups_of(blocks[-1], foreign)[: count // 2]]
    centered = (block - block.mean(axis=0) for block in blocks)
    features = normalize(np.hstack([x / max(np.linalg.norm(x), 1e-6) for x in centered]))
    doubt = entropy(probabilities, axis=1) + 1e-9
    with warnings.catch_warnings(action="ignore"):  # of equal features, which leave clusters empty
        clusters = KMeans(count - len(typical), n_init=1, random_state=seed)
        central = clusters.fit(features, sample_weight=doubt).transform(features).argmin(axis=0)
    ranked = [*typical, *central[np.argsort(-doubt[central])], *np.argsort(-doubt)]
    return np.array(list(dict.fromkeys(ranked))[:count])
