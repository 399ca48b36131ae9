"""Corrects the labelling of the target by the few labels that the user has given."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import Ridge

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.classifier import Linear
from keras_vda.auto.labelling import Labeller, Labelling
from keras_vda.auto.self_training import self_train
from keras_vda.common import Array

FOLDS = 10


class Given(NamedTuple):
    """Labels for some rows of the target.

    Attributes:
        labels: The source's classes come first, then the new ones. `num_classes` means foreign.
    """

    rows: Array
    labels: Array
    num_classes: int

    @property
    def width(self) -> int:
        """Of the logits that can answer all of them."""
        return self.num_classes + (self.num_classes in self.labels)

    def agreement(self, labelling: Labelling) -> int:
        """How many it has right. Without labels, a new class can only be called foreign."""
        wanted = self.labels.clip(max=labelling.aligned.shape[1])
        return int((labelling.logits[self.rows].argmax(axis=1) == wanted).sum())

    def cross_validated(self, logits: Callable[["Given"], Array]) -> Array:
        """For each of its rows, the class from the `logits` that learnt only other labels."""
        folds, classes = np.arange(len(self.rows)) % FOLDS, np.empty_like(self.labels)
        for fold in np.unique(folds):
            others = self._replace(rows=self.rows[folds != fold], labels=self.labels[folds != fold])
            classes[folds == fold] = logits(others)[self.rows[folds == fold]].argmax(axis=1)
        return classes

    def checked(
        self, before: Callable[["Given"], Array], after: Callable[["Given"], Array]
    ) -> Array:
        """Its labels, and the cross-validated classes of an unadapted and an adapted model."""
        return np.stack([self.labels, *map(self.cross_validated, (before, after))])

    def imposed(self, labelling: Labelling, logits: Array) -> Labelling:
        """With these logits, but for its own rows, which get their labels."""
        logits = _widened(logits, self.num_classes + 1, logits.min() - 1)
        logits[self.rows] = 2 * LOGIT_SCALE * np.eye(self.num_classes + 1)[self.labels]
        foreign = logits.argmax(axis=1) == self.num_classes
        columns = slice(self.num_classes + foreign.any())
        return Labelling(logits[:, columns], labelling.aligned, foreign, labelling.posterior)

    def correction(self, features: Array, logits: Array) -> Array:
        """The weights of a ridge regression from the features to the errors of the logits."""
        if not len(self.rows):
            return np.zeros((features.shape[1], logits.shape[1]))
        wanted = LOGIT_SCALE * (np.eye(logits.shape[1])[self.labels] - 1 / logits.shape[1])
        ridge = Ridge((features**2).sum(axis=1).mean() + 1e-9, fit_intercept=False)
        return ridge.fit(features[self.rows], wanted - logits[self.rows]).coef_.T


def speaks_against(checked: Array) -> bool:
    """Whether the unadapted model gets more of the labels right."""
    labels, before, after = checked
    return bool((after == labels).sum() < (before == labels).sum())


def source_only(labeller: Labeller, given: Given | None) -> Linear:
    """The best classifier that the labels and the names give without any unlabelled image."""
    weights, target = labeller.weights, labeller.problem.target
    if not given:
        return Linear(weights, np.zeros(weights.shape[1]))
    old, width = weights.shape[1], given.width
    weights, bias = _widened(weights, width, 0), -LOGIT_SCALE / old * (np.arange(width) >= old)
    return Linear(weights + given.correction(target, target @ weights + bias), bias)


def corrected(labeller: Labeller, starts: list[Labelling], given: Given) -> Labelling:
    """Goes on from the start that agrees most with the labels, which also weigh on the shares."""
    foreign = max(starts, key=given.agreement).foreign
    classes, is_old = given.num_classes, given.labels < labeller.problem.num_classes
    aligned, posterior = labeller.aligned(foreign, given.rows[is_old], given.labels[is_old])
    width = classes + (foreign.any() or classes in given.labels)
    certain = LOGIT_SCALE * (np.eye(classes + 1)[-1] - 1 / (classes + 1))
    prior = _widened(aligned, classes + 1, -LOGIT_SCALE / aligned.shape[1])
    prior = np.where(foreign[:, None], (prior + certain) / 2, prior)[:, :width]
    prior += labeller.votes.rows @ given.correction(labeller.votes.rows, prior)

    # The mixture knows only the source's classes, so the others get what they seem to have.
    others = softmax(prior, axis=1).mean(axis=0)[aligned.shape[1] :].clip(1 / len(prior))
    shares = np.r_[posterior.mean * max(1 - others.sum(), 1e-3), others]
    logits = self_train(prior, labeller.votes, shares, given=(given.rows, given.labels))
    return given.imposed(Labelling(logits, aligned, foreign, posterior), logits)


def _widened(columns: Array, width: int, value: float) -> Array:
    return np.pad(columns, [(0, 0), (0, width - columns.shape[1])], constant_values=value)
