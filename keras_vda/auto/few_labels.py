"""Corrects the labelling of the target by the few labels that the user has given."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.labelling import Labelling
from keras_vda.auto.self_training import LeaveOneOut, balanced
from keras_vda.common import Array


class Given(NamedTuple):
    """Labels for some rows of the target.

    Attributes:
        labels: The source's classes come first, then the new ones. `num_classes` means foreign.
    """

    rows: Array
    labels: Array
    num_classes: int

    def among(self, kept: Array) -> "Given | None":
        """Those of the flagged rows, as rows of those alone."""
        own = kept[self.rows]
        rows = np.cumsum(kept)[self.rows[own]] - 1
        return Given(rows, self.labels[own], self.num_classes) if own.any() else None

    def agreement(self, labelling: Labelling) -> int:
        """How many it has right. Without labels, a new class can only be called foreign."""
        wanted = self.labels.clip(max=labelling.aligned.shape[1])
        return int((labelling.logits[self.rows].argmax(axis=1) == wanted).sum())


def corrected(labelling: Labelling, target: Array, given: Given, rounds: int = 10) -> Labelling:
    """Regresses the source classifier's errors on the features, then lets the images vote."""
    classes, centered = given.num_classes, normalize(target - target.mean(axis=0))
    has_foreign = labelling.foreign.any() or classes in given.labels
    prior = _widened(labelling, classes)[:, : classes + has_foreign]
    one_hot = np.eye(prior.shape[1])[given.labels]
    errors = LOGIT_SCALE * (one_hot - 1 / len(one_hot.T)) - prior[given.rows]
    prior += Ridge(fit_intercept=False).fit(centered[given.rows], errors).predict(centered)

    votes, logits, bias = LeaveOneOut(centered), prior, np.zeros(len(one_hot.T))
    top = (prior - prior.mean(axis=0)).max(axis=1).mean()
    for _ in range(rounds):
        probabilities = softmax(logits + bias, axis=1)
        probabilities[given.rows] = one_hot
        shares = probabilities.mean(axis=0)
        logits = prior + LOGIT_SCALE * votes.predict(probabilities - shares)
        bias = balanced(logits, bias, shares, top, rounds)
    logits += bias
    logits[given.rows] = 2 * LOGIT_SCALE * one_hot
    foreign = logits.argmax(axis=1) == classes
    columns = slice(classes + foreign.any())
    return Labelling(logits[:, columns], prior[:, columns], labelling.scores, foreign)


def _widened(labelling: Labelling, classes: int) -> Array:
    """The logits before self-training, with a column for each new class and one for foreign."""
    aligned, foreign = labelling.aligned, labelling.foreign[:, None]
    logits = np.full((len(aligned), classes + 1), -LOGIT_SCALE / aligned.shape[1])
    logits[:, : aligned.shape[1]] = aligned
    certain = LOGIT_SCALE * (np.eye(classes + 1)[-1] - 1 / (classes + 1))
    return np.where(foreign, (logits + certain) / 2, logits)
