"""The target's logits as a Gaussian for each class.

Their means are the source's, shrunk by one factor and moved by one offset.
"""

from typing import NamedTuple

import numpy as np
from sklearn.metrics import euclidean_distances

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.problem import Problem, class_means
from keras_vda.common import Array

USUAL_SHRINKAGE, ITS_WEIGHT = 0.65, 0.2  # what holds where the classes are too close to tell


class Fit(NamedTuple):
    """Of a mixture to the target's logits.

    Attributes:
        shares: Of the images that each class has drawn.
        shrinkage: The distances between the classes, against those in the source.
        variance: Within a class, likewise.
    """

    shares: Array
    shrinkage: float = USUAL_SHRINKAGE
    variance: float = 1.0


class Logits:
    """One classifier's, whitened halfway by their spread within a source class.

    Args:
        held_out: Its logits for the source, as if it had not seen each image.
    """

    def __init__(self, problem: Problem, weights: Array, held_out: Array) -> None:
        labels, classes = problem.labels, problem.num_classes
        means = class_means(held_out, labels)
        counts = np.bincount(labels)[labels, None]  # each class counts alike
        residuals = (held_out - means[labels]) / np.sqrt(classes * counts)
        # Logits add up to zero, so there is one axis fewer than classes.
        plane = np.linalg.svd(np.eye(classes) - 1 / classes)[0][:, :-1]
        variances, axes = np.linalg.eigh(plane.T @ residuals.T @ residuals @ plane)
        whitening = plane @ axes / np.sqrt((variances + variances.mean()) / 2 + 1e-3 * LOGIT_SCALE)
        self._means, self._points = means @ whitening, problem.target @ weights @ whitening

        mean, span = problem.target.mean(axis=0), np.linalg.qr(problem.centers[1:].T)[0]
        self._shift = ((mean - span @ (mean @ span)) ** 2).sum() / problem.within

    def densities(self, among: Array, fit: Fit) -> Array:
        """The logarithm of each class's at each image, less a constant."""
        points = self._points - self._points[among].mean(axis=0)
        places = fit.shrinkage * (self._means - fit.shares @ self._means)
        distances = euclidean_distances(points, places, squared=True)
        return -(distances / fit.variance + points.shape[1] * np.log(fit.variance)) / 2

    def fit(self, among: Array, memberships: Array) -> Fit:
        points, memberships = self._points[among], memberships[among]
        points, shares = points - points.mean(axis=0), memberships.mean(axis=0)
        along = (memberships.T @ points * self._means).sum() / len(points)
        between = shares @ ((self._means - shares @ self._means) ** 2).sum(axis=1)
        shrinkage = max((along + ITS_WEIGHT * USUAL_SHRINKAGE) / (between + ITS_WEIGHT), 0.05)
        rest = (points**2).sum(axis=1).mean() - shrinkage * (2 * along - shrinkage * between)
        return Fit(shares, shrinkage, max(rest / points.shape[1], 1e-2))

    def offset_prior(self, among: Array, memberships: Array) -> float:
        """The log density of the offset that these memberships need, less a constant.

        It should be about as large as the shift in the directions that divide no classes.
        """
        fit = self.fit(among, memberships)
        offset = self._points[among].mean(axis=0) - fit.shrinkage * fit.shares @ self._means
        return -len(offset) / 2 * np.log((offset**2).mean() + self._shift + 1e-2)
