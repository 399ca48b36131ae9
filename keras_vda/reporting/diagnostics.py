"""The MCC paper's measures of a shift. Those that take target labels must not choose a model."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_vda.common import Array
from keras_vda.errors import InputError
from keras_vda.reporting.metrics import confusion_matrix

FOLDS = 5
FEWEST_ROWS = 2 * FOLDS  # of each domain


def error_matrix(labels: Array, predicted: Array, num_classes: int) -> Array:
    """The share of each true class (a row) that goes to each predicted one.

    >>> error_matrix(np.array([0, 0, 1]), np.array([0, 1, 1]), 2).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    counts = confusion_matrix(np.asarray(labels), np.asarray(predicted), num_classes)
    return counts / counts.sum(axis=1, keepdims=True).clip(1)


def proxy_a_distance(source: Array, target: Array) -> float:
    """2 (1 − 2 ε), from 0 for domains whose features look alike to 2 for ones that never do.

    ε is the cross-validated error of a linear probe, averaged over the two domains so that their
    sizes do not matter.
    """
    _check_sizes(source, target)
    is_target = np.arange(len(source) + len(target)) >= len(source)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    wrong = _probe_errors(np.concatenate([source, target]), is_target, folds, "balanced")
    error = (wrong[is_target].mean() + wrong[~is_target].mean()) / 2
    return float(np.clip(2 * (1 - 2 * error), 0, 2))


def ideal_joint_error(
    source: Array, source_labels: Array, target: Array, target_labels: Array
) -> float:
    """Source plus target error, in percent, of a linear probe that has both domains' labels."""
    _check_sizes(source, target)
    features, labels = np.concatenate([source, target]), np.r_[source_labels, target_labels]
    wrong = _probe_errors(features, labels, KFold(FOLDS, shuffle=True, random_state=0), None)
    return float(100 * (wrong[: len(source)].mean() + wrong[len(source) :].mean()))


def _probe_errors(features: Array, labels: Array, folds: KFold, weights: str | None) -> Array:
    probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight=weights, max_iter=200))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        # With hundreds of classes, scikit-learn takes the labels for a regression's.
        warnings.filterwarnings("ignore", "The number of unique classes")
        return cross_val_predict(probe, features, labels, cv=folds) != labels


def _check_sizes(source: Array, target: Array) -> None:
    if min(len(source), len(target)) < FEWEST_ROWS:
        raise InputError(f"A probe needs at least {FEWEST_ROWS} rows of each domain.")
