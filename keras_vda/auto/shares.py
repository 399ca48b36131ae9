"""The target's class shares, told apart from the shift between the domains.

The target's logits are taken for a Gaussian mixture: the source's class means, shrunk by one
factor and moved by one offset. Each hypothesis about the shares is fitted, and is weighed by its
fit and by the size of the offset that it needs.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.problem import Problem, class_means
from keras_vda.common import Array

# All were chosen on the study's cases, whose results change little with any of them.
EVEN, AS_IN_SOURCE, ONE_CLASS = 0.35, 0.15, 0.5  # the prior of each kind of hypothesis
MAJORITY = 0.8  # what the commonest class has to itself, if there is such a class
# A shift moves whole classes, so a thousand images say no more than so many independent ones.
INDEPENDENT_IMAGES = 20
OFFSET_WEIGHT = 2.0
MOST_MAJORITIES = 8  # classes that are tried as the commonest
# Stated shares are rough, so they are also tried at these powers, with these priors.
ROUGHNESS = {1.0: 0.8, 0.8: 0.1, 1.6: 0.1}
LABEL_NOISE = 0.1  # the chance that a given label is not where the mixture expects it


class Posterior(NamedTuple):
    """Each array has a row for each hypothesis.

    Attributes:
        shares: What it says.
        weights: How likely it is.
        memberships: Each image's probability of each class, if it holds.
    """

    shares: Array
    weights: Array
    memberships: Array

    @property
    def mean(self) -> Array:
        return self.weights @ self.shares

    def accuracies(self, labels: Array) -> Array:
        """Of these labels for the target, under each hypothesis."""
        return self.memberships[:, np.arange(len(labels)), labels].mean(axis=1)


class Mixture:
    """Works in the space of the logits, whitened halfway by their spread within a class.

    Args:
        source_logits: As for images that the classifier has not seen.

    Attributes:
        within: The variance of the source's features within a class.
    """

    def __init__(self, problem: Problem, source_logits: Array, target_logits: Array) -> None:
        labels, self._problem = problem.labels, problem
        means, weights = class_means(source_logits, labels), 1 / np.bincount(labels)[labels]
        residuals = source_logits - means[labels]
        # Logits add up to zero, so there is one axis fewer than classes.
        plane = np.linalg.svd(np.eye(len(means)) - 1 / len(means))[0][:, :-1]
        variances, axes = np.linalg.eigh(
            plane.T @ (residuals.T * weights) @ residuals @ plane / len(means)
        )
        whitening = plane @ axes / np.sqrt((variances + variances.mean()) / 2 + 1e-3 * LOGIT_SCALE)
        self._means, self._points = means @ whitening, target_logits @ whitening
        self._logits = target_logits

        mean, span = problem.target.mean(axis=0), np.linalg.qr(problem.centers[1:].T)[0]
        self.within = ((problem.source - problem.centers[labels]) ** 2).sum(axis=1).mean() + 1e-6
        # The offset should be about as large as the shift in the directions that divide no classes.
        self._shift = ((mean - span @ (mean @ span)) ** 2).sum() / self.within

    def posterior(self, among: Array, rows: Array, labels: Array) -> Posterior:
        """From the flagged images, of which `rows` are known to have `labels`.

        A label counts by how well each hypothesis foretells it from the image. That holds however
        the images were chosen, which would not be so if the labels were simply counted.
        """
        shares, prior = _hypotheses(self._problem, self._logits[among].mean(axis=0), labels)
        fits = (self._fit(among, each) for each in shares)
        likelihood, memberships, offset = map(np.array, zip(*fits, strict=True))
        classes = shares.shape[1]
        foretold = (1 - LABEL_NOISE) * memberships[:, rows, labels] + LABEL_NOISE / classes
        evidence = (
            min(among.sum(), INDEPENDENT_IMAGES) * likelihood
            - OFFSET_WEIGHT * (classes - 1) / 2 * np.log(offset + self._shift + 1e-2)
            + np.log(foretold).sum(axis=1)
        )
        return Posterior(shares, softmax(evidence + np.log(prior)), memberships)

    def _fit(self, among: Array, shares: Array, rounds: int = 5) -> tuple[Array, ...]:
        """Expectation maximisation of the shrinkage, the offset and the variance."""
        means, center = self._means, self._points[among].mean(axis=0)
        points, width = self._points - center, means.shape[1]
        products, total = points @ means.T, (points[among] ** 2).sum(axis=1).mean()
        found, shrinkage, variance = shares, 0.65, 1.0
        for _ in range(rounds):
            places = shrinkage * (means - found @ means)
            densities = (points @ places.T - (places**2).sum(axis=1) / 2) / variance
            densities += np.log(shares)
            likelihood = logsumexp(densities[among], axis=1).mean()
            likelihood -= (total / variance + width * np.log(variance)) / 2
            memberships = softmax(densities, axis=1)
            found = memberships[among].mean(axis=0)
            along = (memberships * products)[among].sum(axis=1).mean()
            between = found @ ((means - found @ means) ** 2).sum(axis=1)
            shrinkage = max((along + 0.01 * 0.65) / (between + 0.01), 0.05)
            variance = max((total - shrinkage * (2 * along - shrinkage * between)) / width, 1e-2)
        offset = ((center - shrinkage * found @ means) ** 2).mean()
        return likelihood, memberships.astype("float32"), offset


def concentration(shares: Array) -> float:
    """0 for even shares, and 1 for a single class."""
    return float(max(len(shares) * shares @ shares - 1, 0) / (len(shares) - 1))


def _hypotheses(problem: Problem, mean_logits: Array, labels: Array) -> tuple[Array, Array]:
    """Rows of shares, and the prior of each."""
    classes, stated = problem.num_classes, problem.stated_shares
    majorities = np.eye(classes)[np.argsort(-mean_logits)[:MOST_MAJORITIES]]
    shares = [np.full(classes, 1 / classes), problem.source_shares]
    shares += list(MAJORITY * majorities + (1 - MAJORITY) / classes)
    prior = [EVEN, AS_IN_SOURCE, *[ONE_CLASS / classes] * len(majorities)]
    if len(labels):  # one more to be weighed, in case that they are a fair sample
        shares.append((np.bincount(labels, minlength=classes) + 2 / classes) / (len(labels) + 2))
        prior.append(AS_IN_SOURCE)
    rows, weights = np.array(shares), np.array(prior)
    if stated is not None:
        rest = rows * np.isnan(stated)
        rest *= (1 - np.nansum(stated)) / rest.sum(axis=1, keepdims=True).clip(1e-9)
        rows = np.concatenate([(np.nan_to_num(stated) + rest).clip(0) ** p for p in ROUGHNESS])
        weights = np.outer(list(ROUGHNESS.values()), weights).ravel()
    rows = rows + 1e-3 / classes  # a class that is ruled out may still be found
    rows, same = np.unique(
        (rows / rows.sum(1, keepdims=True)).round(9), axis=0, return_inverse=True
    )
    return rows, np.bincount(same, weights)
