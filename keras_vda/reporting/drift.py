"""Whether new images still look like those that a run was adapted to."""

import warnings
from typing import NamedTuple, Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import normalize

from keras_vda.common import Array

FEWEST_IMAGES = 20  # on either side; fewer may well be views of one odd object
MAX_IMAGES = 1000  # on either side; more would tell no more
CLUSTER_SIZE = 10
MAX_DRIFT = 0.2  # `scripts/after_training.py` tests this limit


class TargetStatistics(NamedTuple):
    """The target's features as clusters, so a batch may be of any one class or site among them.

    Attributes:
        variance: The mean squared distance of an image from its cluster's centre.
    """

    centers: Array
    counts: Array
    variance: float

    @classmethod
    def of(cls, features: Array) -> Self:
        features = normalize(features)
        model = KMeans(len(features) // CLUSTER_SIZE, n_init=1, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # of equal features
            used, counts = np.unique(model.fit_predict(features), return_counts=True)
        variance = model.inertia_ / (len(features) - len(used))
        return cls(model.cluster_centers_[used], counts, max(variance, 1e-9))

    def drift(self, features: Array) -> float:
        """The squared offset that the images share from their nearest centres, over `variance`.

        In the same domain, the images' own offsets cancel, and it is about zero.
        """
        features, count = normalize(features), len(features)
        nearest = pairwise_distances_argmin(features, self.centers)
        residuals = features - self.centers[nearest]
        shared = ((residuals.sum(axis=0) ** 2).sum() - (residuals**2).sum()) / (count * (count - 1))
        # Images of one cluster also share the sampling error of its centre.
        shares = np.bincount(nearest, minlength=len(self.centers)) / count
        return float(shared / self.variance - (shares**2 / self.counts).sum())

    def has_drifted(self, features: Array) -> bool:
        distinct = np.unique(features, axis=0)
        return len(distinct) >= FEWEST_IMAGES and self.drift(distinct) > MAX_DRIFT
