"""How likely the labels are to be right, judged without a true one."""

import json
from importlib import resources
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from keras_vda.auto.labelling import Labeller, Labelling
from keras_vda.auto.shares import concentration
from keras_vda.common import Array
from keras_vda.data.labels.shares import class_shares

COVERAGE = 0.8  # of the ranges, as `metrics.json` promises
FITTED = resources.files("keras_vda.auto") / "calibration.json"
FEW_IMAGES = 25  # with so many, sampling adds as much error as the estimate has of its own
# The open and closed targets of the study overlap from this sign up to this multiple of the limit.
FAINTEST_SIGN, BORDERLINE = 0.025, 1.25
HIGHEST_LIMIT = 0.15  # or not even a quarter of plainly foreign images would reach it


class Calibration(NamedTuple):
    """All the fitted numbers, for one backbone. `scripts/auto_accuracy.py --fit` writes them.

    Attributes:
        novelty: The coefficients of a logistic regression from `novelty` to being foreign.
        foreign_limit: The expected share of foreign images from which any are rejected, if the
            target is large.
        coefficients: Of a logistic regression from `evidence` to being right.
        errors: The estimate's, below and above, on the arcsine scale. None if never measured.
        share_error: That of a class's share, for each unit of the estimated error rate.
    """

    novelty: list[float]
    foreign_limit: float
    coefficients: list[float]
    errors: list[float] | None
    share_error: float

    @classmethod
    def of(cls, backbone: str) -> Self:
        """One that has none gets the most cautious limit, the mean coefficients and no errors."""
        fitted = {name: cls(**own) for name, own in json.loads(FITTED.read_bytes()).items()}
        novelty, limits, coefficients, _, share_errors = zip(*fitted.values(), strict=True)
        first, second = (np.mean(each, axis=0).tolist() for each in (novelty, coefficients))
        return fitted.get(backbone, cls(first, max(limits), second, None, max(share_errors)))

    def unchecked(self) -> Self:
        """For a run unlike those on which the errors were measured."""
        return self._replace(errors=None)

    def is_borderline(self, sign: float, images: int) -> bool:
        return FAINTEST_SIGN < sign < BORDERLINE * limit_for(images, self.foreign_limit)

    def interval(self, estimate: float, images: int, shares: Array) -> tuple[float, float]:
        if self.errors is None:
            return 0.0, 1.0
        low, high = moved(np.array(estimate), np.array(self.errors) * error_scale(images, shares))
        return float(low), float(high)

    def share_intervals(self, shares: Array, estimate: float) -> Array:
        width = self.share_error * (1 - estimate)
        return moved(share_hull(shares, estimate), np.array([[-width], [width]]))


def limit_for(images: int, foreign_limit: float) -> float:
    """A few odd images are a large share of a small target."""
    return min(foreign_limit * (1 + FEW_IMAGES / images), max(foreign_limit, HIGHEST_LIMIT))


def error_scale(images: int, shares: Array) -> float:
    """Images of one class are right or wrong together, however many they are."""
    return float(np.sqrt(1 + FEW_IMAGES / images) * (1 + concentration(shares)))


def share_hull(shares: Array, estimate: float) -> Array:
    """From the labels' shares to those that remain if the wrong labels belong to all alike."""
    return np.sort([shares, estimate * shares + (1 - estimate) / len(shares)], axis=0)


def arcsine(shares: Array) -> Array:
    """On this scale, a share has the same sampling error whatever its size."""
    return np.arcsin(np.sqrt(np.clip(shares, 0, 1)))


def moved(shares: Array, by: Array) -> Array:
    return np.sin((arcsine(shares) + by).clip(0, np.pi / 2)) ** 2


def evidence(labeller: Labeller, labelling: Labelling, foreign_chances: Array, given: int) -> Array:
    """For each image, what speaks for its label. Known and foreign images use other columns.

    Self-training makes any label look sure. So a known image is mostly judged by how far the
    mixture and the unadapted classifier back the labels of the target as a whole.

    Args:
        given: How many labels the user has given.
    """
    problem, posterior = labeller.problem, labelling.posterior
    classes, known = problem.num_classes, ~labelling.foreign
    labels, rows = labelling.logits[:, :classes].argmax(axis=1), np.arange(len(known))
    among = known if known.any() else ~known
    shares = class_shares(labelling.logits[among, :classes])
    margins = np.ptp(np.sort(labelling.logits[:, :classes], axis=1)[:, -2:], axis=1)
    by_mixture = _log_odds(posterior.weights @ posterior.memberships[:, rows, labels])
    by_source = _log_odds(softmax(labeller.logits / labeller.noise, axis=1)[rows, labels])

    # Ruined images fall into one class too. Unlike a real one, they vary less than a source class
    # does, none resembles the source as it should, and that class needs a large offset.
    if_one_class = [
        np.log(problem.target.var(axis=0).sum() / problem.within + 1e-4) / 2,
        np.log1p(max(np.trace(problem.centers @ labeller.weights), 0) / classes / labeller.noise),
        labeller.mixture.views[-1].offset_prior(among, np.eye(classes)[labels]) / (classes - 1),
        1,
    ]
    overall = [by_mixture[among].mean(), labeller.kappa * by_source[among].mean()]
    overall += [np.log1p(given / classes), 1]
    overall += [concentration(shares) * each for each in if_one_class]
    own = np.c_[np.log1p(margins), by_mixture, np.tile(overall, (len(rows), 1))]
    foreign = np.c_[_log_odds(foreign_chances), np.ones(len(rows))]
    return np.c_[own * known[:, None], foreign * ~known[:, None]]


def _log_odds(chances: Array) -> Array:
    return np.log((chances + 0.02) / (1.02 - chances))


def least_gain(unadapted: Array, labelling: Labelling, chances: Array) -> float:
    """A gain in accuracy over those logits that the labels are all but sure to reach.

    The mixture says what each changed image gains. It misses what self-training adds, which grows
    with the accuracy. Two standard errors are taken off, and changes towards one class stand or
    fall together. The study's cases gave the 0.6 and the two.
    """
    posterior, known = labelling.posterior, ~labelling.foreign
    old, new = unadapted.argmax(axis=1), labelling.logits[:, : unadapted.shape[1]].argmax(axis=1)
    rows, changed = np.arange(len(old)), np.mean(~known | (old != new))
    by_hypothesis = posterior.memberships[:, rows, new] - posterior.memberships[:, rows, old]
    gain = np.where(known, posterior.weights @ by_hypothesis, 2 * chances - 1).mean()
    together = concentration(class_shares(labelling.logits[:, : unadapted.shape[1]]))
    error = np.sqrt(changed / len(old) + together * changed**2)
    return float(min(gain + changed * (chances.mean() - 0.6), changed) - 2 * error)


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
