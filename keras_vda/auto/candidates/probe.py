"""A linear probe: ridge regression from the source's features to its labels."""

import numpy as np
from scipy.linalg import solve

from keras_vda.auto.problem import Problem
from keras_vda.common import Array

RIDGE = 0.025  # against a weight of 1 for each class; chosen on the study's cases
LOGIT_SCALE = 10.0  # from regression outputs of 0 and 1 to logits that are all but certain


def probe(problem: Problem) -> Array:
    source, labels, classes = problem.source, problem.labels, problem.num_classes
    weighted = source.T / np.bincount(labels)[labels].astype("float32")
    scatter = (weighted @ source).astype("float64") + RIDGE * np.eye(source.shape[1])
    wanted = weighted @ (np.eye(classes)[labels] - 1 / classes)
    return LOGIT_SCALE * solve(scatter, wanted, assume_a="pos")
