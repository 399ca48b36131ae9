"""Averages values over images that look alike."""

import numpy as np
from scipy import sparse
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from keras_vda.common import Array

NEIGHBORS = 5  # half of the smallest class that should keep to itself
SMOOTHING = 8.0  # the neighbours' weight against an image's own; chosen on the study's cases


class Graph:
    """Links each row to its nearest neighbours by cosine.

    Attributes:
        closeness: Each row's mean cosine with them.
    """

    def __init__(self, rows: Array) -> None:
        count = min(NEIGHBORS, len(rows) - 1)
        links = sparse.csr_array((len(rows), len(rows)))
        self.closeness = np.zeros(len(rows))
        if count:
            links = sparse.csr_array(kneighbors_graph(normalize(rows), count, mode="distance"))
            cosines = 1 - links.data**2 / 2
            self.closeness = cosines.reshape(-1, count).mean(axis=1)
            # An outlier points at clusters that are not its own. So a link counts less if it is
            # longer than most, and half if it is not returned.
            links.data = (cosines / max(np.median(cosines), 1e-6)).clip(0, 1) ** 3 / count
        self._links = (SMOOTHING * (links + links.minimum(links.T)) / 2).astype("float32")
        self._totals = 1 + self._links.sum(axis=1)[:, None]

    def smoothed(self, values: Array, rounds: int = 30) -> Array:
        """Label propagation of a value, or a row of values, for each image."""
        own = result = values.reshape(len(values), -1)
        for _ in range(rounds):
            result = self._links @ result
            result += own
            result /= self._totals
        return result.reshape(values.shape)
