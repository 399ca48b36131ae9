"""Which of the source's classes the target holds."""

import numpy as np

from keras_vda.auto.neighborhood import Neighborhood, class_centers
from keras_vda.common import Array

# As shares of the typical class's size.
UNSEEN = 0.1
SEEN = 0.25
RECOVERED = 0.5
MISSING_CLASSES = 0.15  # a shift alone hides fewer than this share of the classes
OFFSET_PRIOR_ROWS = 10


def classes_present(near: Neighborhood, unadapted: Array, adapted: Array) -> Array:
    """A flag for each class, from source-only's and MCC's probabilities.

    Source-only also misses classes that the shift hides, and MCC also fills classes that are not
    there. But a hidden class that MCC recovers resembles that class of the source, whereas a
    filled one resembles the class whose images it took.
    """
    num_classes = unadapted.shape[1]
    before, after = (near.smoothed(each).argmax(axis=1) for each in (unadapted, adapted))
    seen, filled = (np.bincount(each, minlength=num_classes) for each in (before, after))
    typical = filled[after].mean()
    genuine = _resembles_own_class(near, after, num_classes)
    missing = (seen < UNSEEN * typical) & ~genuine
    if missing.mean() <= MISSING_CLASSES or not near.believes(unadapted):
        return np.ones(num_classes, bool)
    present = (seen > SEEN * typical) | (genuine & (filled > RECOVERED * typical))
    return present | (seen == seen.max())


def _resembles_own_class(near: Neighborhood, classes: Array, num_classes: int) -> Array:
    """By linear discriminants on each class's mean image, less the offset between the domains."""
    centers = class_centers(near.source, near.labels, num_classes)
    errors = near.target - centers[classes]
    offset = errors.sum(axis=0) / (len(errors) + OFFSET_PRIOR_ROWS)
    residuals = np.concatenate([near.source - centers[near.labels], errors - offset])
    covariance = residuals.T @ residuals / len(residuals)
    covariance += max(covariance.diagonal().mean(), 1e-12) * np.eye(len(covariance))
    directions = np.linalg.solve(covariance, centers.T)
    found = class_centers(near.target, classes, num_classes) - offset
    nearest = (found @ directions - 0.5 * (centers.T * directions).sum(axis=0)).argmax(axis=1)
    own = np.arange(num_classes)
    return (nearest == own) & np.isin(own, classes)
