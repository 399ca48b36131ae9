"""Our own score: do images that looked alike before training end up in one class?"""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from keras_vda.common import Array

MAX_NEIGHBORS = 10


def neighbor_agreement(probabilities: Array, features: Array) -> float:
    """How often a row's nearest neighbours share its predicted class, beyond chance.

    It is Cohen's kappa: 1 if they always do, and 0 for shuffled or constant predictions. Unlike the
    scores that read only the model's own outputs, training cannot raise it just by growing sure.

    >>> features = np.array([[1, 0], [1, 0.1], [0, 1], [0.1, 1]])
    >>> [neighbor_agreement(np.eye(2)[each], features) for each in ([0, 0, 1, 1], [0, 0, 0, 0])]
    [1.0, 0.0]

    Args:
        probabilities: The predictions for the target.
        features: Of the same rows, from a network that was not adapted, such as the pretrained
            backbone. Neighbours are those with the most similar direction.
    """
    return agreement(probabilities, nearest_neighbors(features, probabilities.shape[1]))


def nearest_neighbors(features: Array, num_classes: int) -> Array:
    """Few enough for each row that a class of average size could hold them all."""
    rows = np.reshape(features, (len(features), -1)).astype("float32")
    if len(rows) < 2:
        return np.zeros((len(rows), 1), int)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
    count = int(np.clip(len(rows) // (2 * num_classes), 1, MAX_NEIGHBORS))
    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(rows)
    return search.kneighbors(return_distance=False)


def agreement(probabilities: Array, neighbors: Array) -> float:
    classes = probabilities.argmax(axis=1)
    chance = ((np.bincount(classes) / len(classes)) ** 2).sum()
    observed = (classes[neighbors] == classes[:, None]).mean()
    return float((observed - chance) / (1 - chance)) if chance < 1 else 0.0
