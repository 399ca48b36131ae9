"""Zero-shot classification by the classes' names, trusted as far as the source bears it out."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from keras_vda.auto.problem import Problem
from keras_vda.common import Array

MAX_SCALE = 112.7  # SigLIP 2's own logit scale
# McFadden's pseudo-R² on the source, from which a fit is usually called good. Shuffled and
# meaningless names stay below it.
LEAST_FIT = 0.2


def names(problem: Problem) -> Array | None:
    if problem.names is None:
        return None
    cosines, labels = problem.source @ problem.names.T, problem.labels
    weights = 1 / (problem.num_classes * np.bincount(labels)[labels])

    def loss(scale: float) -> float:
        return -weights @ log_softmax(scale * cosines, axis=1)[np.arange(len(labels)), labels]

    best = minimize_scalar(loss, bounds=(0, MAX_SCALE), method="bounded")
    return best.x * problem.names.T if 1 - best.fun / loss(0) >= LEAST_FIT else None
