"""How likely the labels are to be right, judged without a true one."""

import json
from importlib import resources
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import norm

from keras_vda.auto.labelling import Labelling
from keras_vda.common import Array

COVERAGE = 0.8  # of the estimate's range, as `metrics.json` promises
FITTED = resources.files("keras_vda.auto") / "calibration.json"


class Calibration(NamedTuple):
    """All the fitted numbers, for one backbone. `scripts/auto_accuracy.py --fit` writes them.

    Attributes:
        novelty_limit: The target's mean novelty from which it is searched for foreign images.
        coefficients: Of a logistic regression from `evidence` to being right.
        limit_spread: The largest factor by which the limit moves when a collection is left out.
        error: The estimate's, at `COVERAGE`, on the arcsine scale. None if it was never measured.
    """

    novelty_limit: float
    coefficients: list[float]
    limit_spread: float
    error: float | None

    @classmethod
    def of(cls, backbone: str) -> Self:
        """One that has none gets the most cautious limit, the mean coefficients and no error."""
        fitted = {name: cls(**own) for name, own in json.loads(FITTED.read_bytes()).items()}
        limits, coefficients, spreads, _ = zip(*fitted.values(), strict=True)
        mean = np.mean(coefficients, axis=0).tolist()
        return fitted.get(backbone, cls(max(limits), mean, max(spreads), None))

    def unchecked(self) -> Self:
        """For a run unlike those on which the error was measured."""
        return self._replace(error=None)

    def is_borderline(self, novelty: float) -> bool:
        """Whether a fit to other collections might have put the limit on its other side."""
        return 1 / self.limit_spread < novelty / self.novelty_limit < self.limit_spread

    def chances(self, labelling: Labelling) -> Array:
        return expit(evidence(labelling) @ self.coefficients)

    def interval(self, estimate: float, images: int) -> tuple[float, float]:
        """The arcsine of a share's root has the same sampling error at any share."""
        if self.error is None:
            return 0.0, 1.0
        width = np.hypot(self.error, norm.ppf((1 + COVERAGE) / 2) / (2 * np.sqrt(images)))
        ends = (np.arcsin(np.sqrt(estimate)) + np.array([-width, width])).clip(0, np.pi / 2)
        low, high = np.sin(ends) ** 2
        return float(low), float(high)


def evidence(labelling: Labelling) -> Array:
    """For each image, what speaks for its label. Known and foreign images use other columns.

    Self-training makes any label look sure. So a known image is also judged by how far the
    source's classifier backs the labels of the target as a whole.
    """
    classes = labelling.aligned.shape[1]
    # With labels for them, foreign images are a class like any other.
    foreign = labelling.foreign & (labelling.logits.shape[1] > classes)
    labels, ones = labelling.logits[:, :classes].argmax(axis=1), np.ones(len(foreign))
    margin = np.log1p(_margins(labelling.logits[:, :classes], labels))
    backing = np.arcsinh(_margins(labelling.aligned, labels))[~foreign].mean()
    known = np.column_stack([margin, backing * ones, ones]) * ~foreign[:, None]
    return np.hstack([known, np.column_stack([labelling.scores.novelty, ones]) * foreign[:, None]])


def _margins(logits: Array, labels: Array) -> Array:
    is_own = np.arange(logits.shape[1]) == labels[:, None]
    return logits[is_own] - np.where(is_own, -np.inf, logits).max(axis=1)


def likely_gain(before: Array, after: Array, doubt: float) -> float:
    """The gain in accuracy that `after`'s probabilities imply, if each is off by `doubt`.

    A few changed images may all be wrong by chance, so their sampling error is taken off too.
    """
    after = np.pad(after, [(0, 0), (0, 1)])  # for an (unknown) that only `before` has
    rows, old, new = np.arange(len(after)), before.argmax(axis=1), after.argmax(axis=1)
    leads = (after[rows, new] - after[rows, old] - 2 * doubt)[old != new]
    return float((leads.sum() - np.sqrt(len(leads))) / len(after))


def tempered(logits: Array, chances: Array) -> Array:
    """Each row at the temperature that makes its top probability its chance. No order changes."""
    return softmax(logits / _temperatures(logits[:, None], chances)[:, None], axis=1)


def temperature_for(probabilities: Array, accuracy: float) -> float:
    """The one divisor of the logits that brings the mean confidence to `accuracy`."""
    logits = np.log(probabilities.astype("float64").clip(1e-38))
    return float(_temperatures(logits[None], np.array([accuracy]))[0])


def _temperatures(groups: Array, confidences: Array) -> Array:
    """For each group of rows of logits, what gives that mean confidence, or comes nearest."""
    low, high = np.full(len(groups), 0.1), np.full(len(groups), 50.0)
    while not np.allclose(low, high):
        middle = np.sqrt(low * high)
        found = softmax(groups / middle[:, None, None], axis=2).max(axis=2).mean(axis=1)
        too_sure = found > confidences
        low, high = np.where(too_sure, middle, low), np.where(too_sure, high, middle)
    return low
