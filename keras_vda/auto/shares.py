"""The target's class shares, told apart from the shift between the domains.

A Gaussian mixture is fitted to the target's logits for each hypothesis about the shares. Each is
weighed by its fit, and by the size of the offset that it needs.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from keras_vda.auto.candidates.probe import optimism, probe
from keras_vda.auto.gaussians import Fit, Logits
from keras_vda.auto.problem import Problem
from keras_vda.common import Array
from keras_vda.data.labels.shares import class_shares
from keras_vda.verdict import TOLERATED_LOSS

# All were chosen on the study's cases. What even targets gain by them, uneven ones mostly lose.
EVEN, AS_IN_SOURCE, ONE_CLASS = 0.6, 0.15, 0.2  # the prior of each kind of hypothesis
# If only the shares have changed, they are the predicted ones; or a power of those, since errors
# even them out. These are the powers' priors, and the factor on them for each free share.
AS_PREDICTED, FREE_SHARE = {1: 0.01, 2: 0.05}, 0.5
MAJORITY = 0.8  # what the commonest class has to itself, if there is such a class
# A shift moves whole classes, so a thousand images say no more than so many independent ones.
INDEPENDENT_IMAGES = 22
OFFSET_WEIGHT = {1: 3.0, 2: 5.0}  # of the offset's mean log prior, by the classifiers that show it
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
    """Weighs the hypotheses.

    Args:
        logits: Those that it is fitted to.
        unadapted: The target's logits without adaptation.

    Attributes:
        views: `logits`, and those of a probe on any image-text model alone. A shift moves
            that model's features least, while the target's commonest class moves all alike.
    """

    def __init__(self, problem: Problem, logits: Logits, unadapted: Array) -> None:
        self._problem, self._unadapted, self.views = problem, unadapted, [logits]
        if problem.names is not None:
            weights = probe(last := problem.last_block())
            held_out = last.source @ weights - optimism(last, weights)
            self.views.append(Logits(last, weights, held_out))

    def posterior(self, among: Array, rows: Array, labels: Array) -> Posterior:
        """From the flagged images, of which `rows` are known to have `labels`.

        A label counts by how well each hypothesis foretells it from the image. That holds however
        the images were chosen, which would not be so if the labels were simply counted.
        """
        shares, prior = _hypotheses(self._problem, self._unadapted[among], labels)
        fits = (self._fit(among, each) for each in shares)
        evidence, memberships = map(np.array, zip(*fits, strict=True))
        foretold = (1 - LABEL_NOISE) * memberships[:, rows, labels] + LABEL_NOISE / shares.shape[1]
        weights = softmax(evidence + np.log(foretold).sum(axis=1) + np.log(prior))
        return Posterior(shares, weights, memberships)

    def unstated(self, among: Array) -> Array:
        """The shares that it would find if the user had stated none."""
        alone = copy(self)
        alone._problem = self._problem._replace(stated_shares=None)
        return alone.posterior(among, *np.empty((2, 0), int)).mean

    def _fit(self, among: Array, shares: Array, rounds: int = 5) -> tuple[float, Array]:
        """The log evidence for these shares and the memberships, by expectation maximisation."""
        fit, logits = Fit(shares), self.views[0]
        for _ in range(rounds):
            joint = logits.densities(among, fit) + np.log(shares)
            memberships = softmax(joint, axis=1)
            fit = logits.fit(among, memberships)
        likelihood = min(among.sum(), INDEPENDENT_IMAGES) * logsumexp(joint[among], axis=1).mean()
        priors = [each.offset_prior(among, memberships) for each in self.views]
        evidence = likelihood + OFFSET_WEIGHT[len(priors)] * np.mean(priors)
        return evidence, memberships.astype("float32")


def rare_class_bias(logits: Array, unadapted: Array, posterior: Posterior) -> Array:
    """Takes the shares' prior out of the logits, in tenths (logit adjustment; Menon et al., 2021).

    The prior gains accuracy by giving doubtful images to the commonest class. So it goes while the
    mixture expects a loss of balanced accuracy against `unadapted`, and none of accuracy.
    """
    memberships = np.tensordot(posterior.weights, posterior.memberships, 1)
    classes, counts = logits.shape[1], memberships.sum(axis=0).clip(1e-9)
    biases = -np.linspace(0, 1, 11)[:, None] * np.log(posterior.mean.clip(0.1 / classes))
    labellings = (each.argmax(axis=1) for each in (unadapted, *(logits + b for b in biases)))
    before, *after = (
        np.bincount(y, memberships[np.arange(len(y)), y], classes) for y in labellings
    )
    for bias, right, next_right in zip(biases, after, after[1:], strict=False):
        loss = 100 * np.mean((before - right) / counts)
        if loss <= TOLERATED_LOSS or next_right.sum() < before.sum():
            return bias
    return biases[-1]


def concentration(shares: Array) -> float:
    """0 for even shares, and 1 for a single class."""
    return float(max(len(shares) * shares @ shares - 1, 0) / (len(shares) - 1))


def _hypotheses(problem: Problem, unadapted: Array, labels: Array) -> tuple[Array, Array]:
    """Rows of shares, and the prior of each."""
    classes, stated = problem.num_classes, problem.stated_shares
    majorities = np.eye(classes)[np.argsort(-unadapted.mean(axis=0))[:MOST_MAJORITIES]]
    shares = [np.full(classes, 1 / classes), problem.source_shares]
    shares += list(MAJORITY * majorities + (1 - MAJORITY) / classes)
    prior = [EVEN, AS_IN_SOURCE, *[ONE_CLASS / classes] * len(majorities)]
    for power, weight in AS_PREDICTED.items():
        predicted = (class_shares(unadapted) + 0.05 / classes) ** power
        shares.append(predicted / predicted.sum())
        prior.append(weight * FREE_SHARE ** min(classes - 1, 1000))  # so that it stays above 0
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
