"""Scores of how well the predicted classes follow the target's own structure."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_mutual_info_score, v_measure_score

from keras_vda.common import Array


def class_ami(probabilities: Array, features: Array) -> float:
    """Adjusted mutual information of the predicted classes and k-means clusters of `features`.

    From Musgrave et al., "Three New Validators and a Large-Scale Benchmark Ranking" (2022).
    """
    predicted = probabilities.argmax(axis=1)
    if len(set(predicted.tolist())) == 1:
        return 0.0  # by convention it would be 1 if there were one cluster too
    return float(adjusted_mutual_info_score(predicted, _clusters(probabilities, features)))


def v_measure(probabilities: Array, features: Array) -> float:
    """As `class_ami`, with the V-measure, which is not adjusted for chance."""
    predicted = probabilities.argmax(axis=1)
    if len(set(predicted.tolist())) == 1:
        return 0.0
    return float(v_measure_score(predicted, _clusters(probabilities, features)))


def _clusters(probabilities: Array, features: Array) -> Array:
    """One k-means cluster for each class."""
    kmeans = KMeans(min(probabilities.shape), n_init=3, random_state=0)
    # It warns if there are fewer distinct rows than clusters, which the score then reflects.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return kmeans.fit_predict(np.reshape(features, (len(features), -1)))
