"""The labelled images that look most like a given one, as evidence for its likeliest classes."""

import numpy as np
from sklearn.preprocessing import normalize

from keras_vda.common import Array

LIKELIEST = 2


def nearest_by_class(
    features: Array, probabilities: Array, labelled: Array, labels: Array, count: int
) -> list[dict[int, list[int]]]:
    """For each row, and each of its two likeliest classes, places among the `labelled` rows."""
    found, labelled = [], normalize(labelled)
    for row, own in zip(normalize(features), probabilities, strict=True):
        order = np.argsort(labelled @ -row, kind="stable")
        classes = np.argsort(-own, kind="stable")[:LIKELIEST].tolist()
        found.append({y: order[labels[order] == y][:count].tolist() for y in classes})
    return found
