"""A linear probe: ridge regression from the source's features to its labels."""

import numpy as np
from scipy.linalg import solve

from keras_vda.auto.problem import Problem
from keras_vda.common import Array

RIDGE = 0.025  # against a weight of 1 for each class; chosen on the study's cases
LOGIT_SCALE = 10.0  # from regression outputs of 0 and 1 to logits that are all but certain


def probe(problem: Problem) -> Array:
    weighted, scatter, wanted = _equations(problem)
    return solve(scatter, weighted @ wanted, assume_a="pos")


def optimism(problem: Problem, weights: Array) -> Array:
    """How much of each source image's logits the probe owes to having learnt that image."""
    weighted, scatter, wanted = _equations(problem)
    solved = solve(scatter.astype("float32"), weighted, assume_a="pos")
    leverage = np.einsum("nd,dn->n", problem.source, solved)[:, None].clip(0, 0.99)
    return leverage / (1 - leverage) * (wanted - problem.source @ weights)


def _equations(problem: Problem) -> tuple[Array, Array, Array]:
    source, labels, classes = problem.source, problem.labels, problem.num_classes
    weighted = source.T / np.bincount(labels)[labels].astype("float32")
    scatter = (weighted @ source).astype("float64") + RIDGE * np.eye(source.shape[1])
    return weighted, scatter, LOGIT_SCALE * (np.eye(classes)[labels] - 1 / classes)
