"""Fits a `Calibration` to labelled cases."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from keras_vda.auto.confidence import COVERAGE, Calibration, evidence
from keras_vda.auto.labelling import Labeller, Labelling
from keras_vda.auto.problem import Problem
from keras_vda.common import Array

LIMITS = np.geomspace(0.005, 0.2, 200)
NOVELTY_SPREAD = 0.15  # on a log scale; it puts the limit amid a gap between cases, not at its edge


class Scored(NamedTuple):
    evidence: Array
    right: Array

    @classmethod
    def of(cls, labelling: Labelling, truth: Array) -> "Scored":
        return cls(evidence(labelling), labelling.logits.argmax(axis=1) == truth)


class Record(NamedTuple):
    """Both ways to label one case."""

    collection: str
    novelty: float
    closed: Scored
    opened: Scored

    @classmethod
    def of(cls, collection: str, problem: Problem, truth: Array) -> "Record":
        labeller = Labeller(problem)
        closed, opened = (Scored.of(each, truth) for each in (labeller.closed, labeller.opened()))
        return cls(collection, float(labeller.closed.scores.novelty.mean()), closed, opened)

    def chosen(self, limit: float) -> Scored:
        return self.opened if self.novelty > limit else self.closed


def calibrate(records: list[Record]) -> Calibration:
    """Its spread and error come from leaving out each collection in turn."""
    errors, limits = [], []
    for collection in dict.fromkeys(each.collection for each in records):
        limit, coefficients = _fit([each for each in records if each.collection != collection])
        limits.append(limit)
        for own in (each.chosen(limit) for each in records if each.collection == collection):
            shares = [expit(own.evidence @ coefficients).mean(), own.right.mean()]
            errors.append(np.ptp(np.arcsin(np.sqrt(shares))))
    limit, coefficients = _fit(records)
    spread, error = max(max(limits) / limit, limit / min(limits)), np.quantile(errors, COVERAGE)
    return Calibration(limit, coefficients, round(spread, 3), round(float(error), 3))


def _fit(records: list[Record]) -> tuple[float, list[float]]:
    """Each collection counts alike, and within it each case."""
    counts = Counter(each.collection for each in records)
    weights = np.array([1 / counts[each.collection] for each in records])
    gains = np.array([each.opened.right.mean() - each.closed.right.mean() for each in records])
    novelties = np.array([each.novelty for each in records]).clip(1e-9)
    opens = expit(np.log(novelties / LIMITS[:, None]) / NOVELTY_SPREAD)
    # Rejecting good images is the worse mistake, so a loss counts double.
    limit = float(LIMITS[(opens @ (weights * np.minimum(gains, 2 * gains))).argmax()])
    chosen = [each.chosen(limit) for each in records]
    sizes = np.array([len(each.right) for each in chosen])
    model = LogisticRegression(C=1000, fit_intercept=False, solver="newton-cholesky").fit(
        np.vstack([each.evidence for each in chosen]),
        np.concatenate([each.right for each in chosen]),
        np.repeat(weights / sizes, sizes),
    )
    return round(limit, 4), model.coef_[0].round(3).tolist()
