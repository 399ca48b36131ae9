"""Fits a `Calibration` to labelled cases. Each kind of target counts alike."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from keras_vda.auto.confidence import (
    COVERAGE,
    HIGHEST_LIMIT,
    Calibration,
    arcsine,
    error_scale,
    evidence,
    limit_for,
    share_hull,
)
from keras_vda.auto.few_labels import Given, corrected
from keras_vda.auto.labelling import Labeller, Labelling
from keras_vda.common import Array
from keras_vda.data.labels.shares import class_shares

LIMITS = np.geomspace(0.05, HIGHEST_LIMIT, 61)
SIGN_SPREAD = 0.15  # on a log scale; it puts the limit amid a gap between cases, not at its edge
OPEN_WEIGHT = 3  # against the other kinds, in the fit of what is foreign
LABELS = 20  # every fifth case is also fitted with so many


class Example(NamedTuple):
    collection: str
    kind: str
    labeller: Labeller
    truth: Array


class Scored(NamedTuple):
    """One labelling of the images that have no label."""

    evidence: Array
    right: Array
    shares: Array
    true_shares: Array

    @classmethod
    def of(cls, example: Example, labelling: Labelling, chances: Array, given: Array) -> "Scored":
        found, shares = evidence(example.labeller, labelling, chances, len(given)), labelling.logits
        right = labelling.logits.argmax(axis=1) == example.truth
        true = np.bincount(example.truth, minlength=shares.shape[1])[: shares.shape[1]] / len(right)
        return cls(np.delete(found, given, 0), np.delete(right, given), class_shares(shares), true)


class Record(NamedTuple):
    """Both ways to label one case. What is foreign was judged without its collection."""

    collection: str
    kind: str
    novelty: Array
    is_foreign: Array
    sign: float
    closed: Scored
    opened: Scored

    def over(self, limit: float) -> float:
        return max(self.sign, 1e-9) / limit_for(len(self.is_foreign), limit)

    def chosen(self, limit: float) -> Scored:
        return self.opened if self.over(limit) > 1 else self.closed


def records_of(examples: list[Example]) -> list[Record]:
    collections = {each.collection for each in examples}
    rows = [
        (*e[:2], e.labeller.novelty, e.truth == e.labeller.problem.num_classes) for e in examples
    ]
    novelty = {own: _fit_novelty([row for row in rows if row[0] != own]) for own in collections}
    records = []
    for number, (each, row) in enumerate(zip(examples, rows, strict=True)):
        labeller, truth = each.labeller, each.truth
        chances = expit(labeller.novelty @ novelty[each.collection])
        opened, sign = labeller.opened(chances)
        starts = [labeller.closed, opened]
        scored = (Scored.of(each, start, chances, truth[:0]) for start in starts)
        records.append(Record(*row, sign, *scored))
        if number % 5 == 0 and len(truth) > 2 * LABELS:
            drawn = np.random.default_rng(number).permutation(len(truth))[:LABELS]
            given = Given(drawn, truth[drawn], labeller.problem.num_classes)
            own = Scored.of(each, corrected(labeller, starts, given), chances, drawn)
            records.append(Record(each.collection, "labelled", *row[2:], sign, own, own))
    return records


def calibrate(records: list[Record]) -> Calibration:
    """Its errors come from leaving out each collection in turn."""
    errors, share_errors, of_shares, weights = [], [], [], _weights(records)
    fits = {
        own: _fit([each for each in records if each.collection != own])
        for own in {each.collection for each in records}
    }
    for each, weight in zip(records, weights, strict=True):
        limit, coefficients = fits[each.collection]
        own = each.chosen(limit)
        estimate = expit(own.evidence @ coefficients).mean()
        error = arcsine(own.right.mean()) - arcsine(estimate)
        errors.append(error / error_scale(len(own.right), own.shares))
        (low, high), true = arcsine(share_hull(own.shares, estimate)), arcsine(own.true_shares)
        outside = np.maximum(low - true, true - high)[true > 0] / (1 - estimate)
        share_errors += outside.tolist()
        of_shares += [weight / len(outside) for _ in outside]
    ends = [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]
    limit, coefficients = _fit(records)
    return Calibration(
        _fit_novelty([each[:4] for each in records]),
        limit,
        coefficients,
        np.quantile(errors, ends, weights=weights, method="inverted_cdf").round(3).tolist(),
        float(
            np.quantile(share_errors, COVERAGE, weights=of_shares, method="inverted_cdf").round(3)
        ),
    )


def _fit(records: list[Record]) -> tuple[float, list[float]]:
    weights = _weights(records)
    gains = np.array([each.opened.right.mean() - each.closed.right.mean() for each in records])
    opens = expit(np.log([[each.over(x) for each in records] for x in LIMITS]) / SIGN_SPREAD)
    # Rejecting good images is the worse mistake, so a loss counts double.
    limit = float(LIMITS[(opens @ (weights * np.minimum(gains, 2 * gains))).argmax()])
    return round(limit, 3), _logistic([each.chosen(limit)[:2] for each in records], weights)


def _fit_novelty(rows: Sequence[tuple[str, str, Array, Array]]) -> list[float]:
    """Within a kind of target, each collection counts alike. Ruined images are of no class."""
    rows = [row for row in rows if row[1] not in ("ruined", "labelled")]
    counts = Counter(row[:2] for row in rows)
    weights = [(OPEN_WEIGHT if row[1] == "open" else 1) / counts[row[:2]] for row in rows]
    return _logistic([row[2:] for row in rows], np.array(weights))


def _weights(records: list[Record]) -> Array:
    counts = Counter(each.kind for each in records)
    return np.array([1 / counts[each.kind] for each in records])


def _logistic(cases: Sequence[tuple[Array, ...]], weights: Array) -> list[float]:
    """From the rows of each case's first array to its second."""
    inputs, outputs = zip(*cases, strict=True)
    sizes = np.array(list(map(len, outputs)))
    model = LogisticRegression(C=1000, fit_intercept=False, solver="newton-cholesky")
    model.fit(np.vstack(inputs), np.concatenate(outputs), np.repeat(weights / sizes, sizes))
    return model.coef_[0].round(3).tolist()
