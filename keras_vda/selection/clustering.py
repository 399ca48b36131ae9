"""Scores of how well the predicted classes follow the target's own structure."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_mutual_info_score, v_measure_score

from keras_vda.common import Array


def class_ami(probabilities: Array, features: Array) -> float:
    """Adjusted mutual information of the predicted classes and k-means clusters of `features`.

    From Musgrave et al., "Three New Validators and a Large-Scale Benchmark Ranking" (2022).
    """
    return ami_with(probabilities, clusters(features, probabilities.shape[1]))


def v_measure(probabilities: Array, features: Array) -> float:
    """As `class_ami`, with the V-measure, which is not adjusted for chance."""
    return v_measure_with(probabilities, clusters(features, probabilities.shape[1]))


def ami_with(probabilities: Array, groups: Array) -> float:
    return _compared(adjusted_mutual_info_score, probabilities.argmax(axis=1), groups)


def v_measure_with(probabilities: Array, groups: Array) -> float:
    return _compared(v_measure_score, probabilities.argmax(axis=1), groups)


def _compared(measure: Callable[[Array, Array], float], predicted: Array, groups: Array) -> float:
    # By convention, one class would match one cluster perfectly.
    return float(measure(predicted, groups)) if np.ptp(predicted) else 0.0


def clusters(features: Array, num_classes: int) -> Array:
    """One k-means cluster for each class."""
    kmeans = KMeans(min(len(features), num_classes), n_init=3, random_state=0)
    # It warns if there are fewer distinct rows than clusters, which the score then reflects.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return kmeans.fit_predict(np.reshape(features, (len(features), -1)))
