"""The model of the run that `adapt` starts from, as the linear classifier nearest to it."""

import numpy as np
from sklearn.linear_model import Ridge

from keras_vda.auto.candidates.probe import RIDGE
from keras_vda.auto.problem import Problem
from keras_vda.common import Array


def old_model(problem: Problem) -> Array | None:
    if problem.old_logits is None:
        return None
    rows = np.concatenate([problem.source, problem.target])
    # It counts as much as the probe and the names, of which it has learnt both.
    return 2 * Ridge(RIDGE).fit(rows, problem.old_logits).coef_.T
