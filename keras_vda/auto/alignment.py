"""Classifies the target by the source's class centres, once the domains' offset is taken away.

Subtracting each domain's mean would do, if both held the classes in equal shares. Here the offset
is estimated from the predicted classes, and the classes from the offset, in turns. Nothing pushes
a class to claim images, so absent and rare classes stay so.
"""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import softmax
from sklearn.preprocessing import normalize

from keras_vda.auto.neighborhood import Neighborhood, class_centers
from keras_vda.common import Array

ROUNDS = 8
SHARPNESS = 10.0  # the mean lead of an image's first class over the average class, in logits
RIDGE = 2.0  # times the features' mean variance within a class
USUAL_CONTRACTION, LEAST_CONTRACTION = 0.6, 0.2
PRIOR_ROWS = 3  # a target of few images gets less of an offset, and the usual contraction


def align(near: Neighborhood, unadapted: Array) -> Array:
    """The target's probabilities. It starts from source-only's, and needs no training."""
    taught = np.unique(near.labels)
    target, centers = _whitened(near, taught)
    found = unadapted[:, taught]
    for _ in range(ROUNDS):
        cosines = normalize(target - _offset(target, centers, found)) @ normalize(centers).T
        scores = near.blended(cosines)
        lead = (scores.max(axis=1) - scores.mean(axis=1)).mean()
        found = softmax(SHARPNESS * scores / max(lead, 1e-6), axis=1)
    probabilities = np.zeros_like(unadapted)
    probabilities[:, taught] = found
    return probabilities


def _whitened(near: Neighborhood, taught: Array) -> list[Array]:
    """The target and the centres, with less weight on the ways in which one class's images vary.

    The target's own spread stays out of this: much of it is the difference between its classes.
    """
    centers = class_centers(near.source, near.labels, taught.max() + 1)
    residuals = near.source - centers[near.labels]
    covariance = residuals.T @ residuals / len(residuals)
    covariance += RIDGE * max(covariance.diagonal().mean(), 1e-12) * np.eye(len(covariance))
    root, middle = cholesky(covariance, lower=True), centers[taught].mean(axis=0)
    sides = (near.target, centers[taught])
    return [solve_triangular(root, (rows - middle).T, lower=True).T for rows in sides]


def _offset(target: Array, centers: Array, probabilities: Array) -> Array:
    """Least squares for: image = offset + contraction × its class's centre.

    A shift blurs what tells the classes apart, so the target's lie closer together.
    """
    sizes, mean = probabilities.sum(axis=0), target.mean(axis=0)
    expected = sizes @ centers / len(target)
    covariation = (probabilities * ((target - mean) @ centers.T)).sum()
    variation = sizes @ ((centers - expected) ** 2).sum(axis=1)
    prior = max(PRIOR_ROWS * (centers**2).sum(axis=1).mean(), 1e-12)
    contraction = (covariation + USUAL_CONTRACTION * prior) / (variation + prior)
    offset = mean - np.clip(contraction, LEAST_CONTRACTION, 1) * expected
    return offset * len(target) / (len(target) + PRIOR_ROWS)
