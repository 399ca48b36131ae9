"""Scores from labelled source images that were held out of training."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from keras_vda.common import Array

SOURCE_ODDS_LIMIT = 1e6  # a discriminator that is certain would give weights of 0 or infinity
FEWEST_ROWS = 10  # the effective sample size that the weights must leave
FLAT_VARIANCE = 1e-12


def source_accuracy(probabilities: Array, labels: Array) -> float:
    """The share of held-out source rows that are classified correctly."""
    return float((probabilities.argmax(axis=1) == labels).mean())


def importance_weights(
    source: Array, target: Array, held_out: Array, discriminator: Any = None
) -> Array:
    """How much likelier each `held_out` row is in the target than in the source.

    Args:
        source: Features of the source rows that were trained on.
        target: Features of the target.
        held_out: Features of the source rows that were not.
        discriminator: A scikit-learn classifier; by default, logistic regression.
    """
    discriminator = clone(LogisticRegression() if discriminator is None else discriminator)
    is_source = np.arange(len(source) + len(target)) < len(source)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        discriminator.fit(np.concatenate([source, target]), is_source)
    in_target, in_source = discriminator.predict_proba(held_out).astype("float64").T
    floor = 1 / SOURCE_ODDS_LIMIT
    return len(source) / len(target) * in_target.clip(floor) / in_source.clip(floor)


def dev(probabilities: Array, labels: Array, weights: Array) -> float:
    """Minus the target error that Deep Embedded Validation (You et al., ICML 2019) estimates.

    Args:
        probabilities: The predictions for the held-out source rows.
        labels: Their classes.
        weights: Their `importance_weights`.
    """
    is_wrong = probabilities.argmax(axis=1) != labels
    # If few rows resemble the target, an error among the others would all but vanish.
    if min(weights.sum(), weights.sum() ** 2 / (weights @ weights)) < FEWEST_ROWS:
        return 0.0 - float(is_wrong.mean())
    errors = weights * is_wrong
    risk = errors.mean()
    if np.var(weights) > FLAT_VARIANCE:
        (_, covariance), (_, variance) = np.cov(errors, weights)
        risk -= covariance / variance * (weights.mean() - 1)
    if not 0 < risk < 1:  # the control variate has overshot
        risk = np.average(is_wrong, weights=weights)
    return 0.0 - float(risk)


def devn(probabilities: Array, labels: Array, weights: Array) -> float:
    """`dev` with the weights scaled to a maximum of 1 and then shifted to a mean of 1."""
    scaled = weights / weights.max()
    return dev(probabilities, labels, scaled - scaled.mean() + 1)
