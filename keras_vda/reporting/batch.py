"""How a finished model fares on a new batch, judged without a label.

An image's odds of being right are those of its confidence, divided by how far it lies beyond the
images that the run knows, and again by how much farther it lies than the batch's nearer images.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

from keras_vda.auto.confidence import Calibration, arcsine, moved
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array

FEWEST_IMAGES = 20  # on either side; fewer may well be views of one odd object
MAX_IMAGES = 1000  # on either side; more would tell no more
CLUSTER_SIZE = 10
# Both were chosen on the batches of `scripts/decisions.py`.
REACH = 1.75  # the squared distance, in variances, within which an image is a usual one
FOREIGN = 1.5  # by so much farther than the nearer images, one looks foreign
CAMERA_CHANGE = 2.5  # the factor in brightness or detail that is worth a look


class TargetStatistics(NamedTuple):
    """The target's features as clusters, so a batch may be of any one class or site among them.

    Attributes:
        variance: The mean squared distance of an image from its cluster's centre.
        look: Its images' median `looks`.
    """

    centers: Array
    counts: Array
    variance: float
    look: Array | None = None

    @classmethod
    def of(cls, features: Array, look: Array | None = None) -> Self:
        features = normalize(features)
        model = _clusters(features)
        used, counts = np.unique(model.labels_, return_counts=True)
        variance = model.inertia_ / (len(features) - len(used))
        # Where most images are much alike, the varied rest is not foreign. It has clusters of its
        # own, so only images that were held out show how far it lies.
        rest, held_out = train_test_split(features, random_state=0)
        apart = _squared_distances(held_out, _clusters(rest, len(used)).cluster_centers_)
        variance = max(variance, np.quantile(apart, 0.9) / REACH, 1e-9)
        return cls(model.cluster_centers_[used], counts, variance, look)

    def distances(self, features: Array, source: ClassStatistics | None = None) -> Array:
        """From the nearest cluster or source class: 1 for a usual image, and more beyond."""
        found = _squared_distances(normalize(features), self.centers) / self.variance
        if source:
            variance = (source.axes**2).sum() + (source.noise**2).sum() + 1e-9
            found = np.minimum(found, _squared_distances(features, source.means) / variance)
        return (found / REACH).clip(1)

    def camera_fault(self, look: Array) -> str | None:
        """How images with that median of `looks` differ plainly from its own."""
        if self.look is None:
            return None
        words = [("darker", "brighter"), ("more blurred", "noisier")]
        changes = zip(look / self.look, words, strict=True)
        faults = (pair[int(x > 1)] for x, pair in changes if max(x, 1 / x) > CAMERA_CHANGE)
        return next(faults, None)  # the detail of a black frame says nothing


def _clusters(features: Array, count: int | None = None) -> KMeans:
    with warnings.catch_warnings(action="ignore"):  # of equal features
        return KMeans(count or len(features) // CLUSTER_SIZE, random_state=0).fit(features)


def _squared_distances(rows: Array, centers: Array) -> Array:
    return pairwise_distances_argmin_min(rows, centers.astype(rows.dtype))[1] ** 2


def looks(pixels: Array) -> Array:
    """Each image's brightness, and its fine detail as a part of that."""
    grey = pixels.mean(axis=-1)
    brightness = grey.mean(axis=(1, 2)) + 1
    return np.c_[brightness, (np.abs(np.diff(grey, 2)).mean(axis=(1, 2)) + 0.1) / brightness]


class Reading(NamedTuple):
    """Of a batch. All are shares of 1.

    Attributes:
        foreign: A flag for each image that is far unlike the others, and those of the run.
        has_moved: Whether even the nearer images are unlike those of the run.
    """

    estimate: float
    foreign: Array
    has_moved: bool

    @classmethod
    def of(cls, confidences: Array, distances: Array) -> Self:
        nearer = np.quantile(distances, 0.25)
        excess = (distances / nearer).clip(1)
        chances = expit(logit(confidences.clip(0.02, 0.98)) - np.log(distances * excess))
        return cls(float(chances.mean()), excess > FOREIGN, bool(nearer > 1))

    def interval(self, own: float, ends: Sequence[float]) -> Array:
        """The run's `own` estimate has those `ends`. Few images, and a change, add to them."""
        errors, change = arcsine(np.array(ends)) - arcsine(np.array(own)), self.estimate - own
        widths = np.sqrt(errors**2 + 0.4 / len(self.foreign) + change**2)
        return moved(np.array(self.estimate), widths * [-1, 1])

    def share_intervals(self, shares: Array) -> Array:
        return Calibration.of("").share_intervals(shares, self.estimate)
