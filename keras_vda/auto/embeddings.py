"""What the estimator knows of a network's embeddings, and the classifier that it fits to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import softmax

from keras_vda.auto.classifier import Classifier, Linear, softmax_regression
from keras_vda.auto.confidence import Calibration, temperature_for
from keras_vda.auto.decision import Decision
from keras_vda.auto.few_labels import Given
from keras_vda.auto.problem import UnitScaling
from keras_vda.common import Array, evenly_spaced

FEWEST_COLUMNS = 192  # of the smallest vision transformers
# The mean squared correlation of two columns. DINOv2's and SigLIP's have 0.01 or more, and
# principal components none.
LEAST_CORRELATION = 0.003
PENALTY = 1e-4  # chosen on the study's cases, for rows that the classifier had not seen
LABELLED_WEIGHT = 1 / 2  # of the given labels together, against 1 for both domains


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Describes features that come from pretrained networks.

    Attributes:
        widths: Of each network's part of a row.
        calibration: What was fitted for these networks. By default, the mean of the known ones.
        names: The embedding of each class's name, by its label, in the last network's space.
    """

    widths: Sequence[int]
    calibration: Calibration = field(default_factory=lambda: Calibration.of(""), repr=False)
    names: Mapping[Any, Array] = field(default_factory=dict, repr=False)

    def texts(self, classes: Array) -> Array | None:
        """A row for each class. It is zero, which says nothing, for a class without a name."""
        if not self.names:
            return None
        return np.stack([self.names.get(each, np.zeros(self.widths[-1])) for each in classes])


def are_embeddings(rows: Array) -> bool:
    """Whether they have many continuous columns that are correlated, as a network's outputs do."""
    sample = rows[evenly_spaced(len(rows), 1000)][:, evenly_spaced(rows.shape[1], 512)]
    distinct = 1 + (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(axis=0)
    continuous = sample[:, distinct > min(32, len(sample) / 2 + 1)]
    if continuous.shape[1] < FEWEST_COLUMNS:
        return False
    squares = np.corrcoef(continuous.T)[np.triu_indices(continuous.shape[1], 1)] ** 2
    return bool(squares.mean() - 1 / (len(sample) - 1) > LEAST_CORRELATION)


def classifier_for(
    decision: Decision,
    source: Array,
    labels: Array,
    target: Array,
    widths: Sequence[int],
    given: Given | None,
) -> Classifier:
    """It learns both domains, and its mean confidence on the target is the decision's estimate."""
    _, places, counts = np.unique(labels, return_inverse=True, return_counts=True)
    scaling = UnitScaling.of(source, places, widths)
    one_hot, target = np.eye(decision.labels.shape[1]), scaling(target)
    # The source's classes count alike, so that only the target's labels say how common they are.
    evenly = counts.mean() / counts[places]
    parts = [(scaling(source), one_hot[labels], evenly / 2), (target, decision.labels, 1 / 2)]
    judged = np.arange(len(target))
    if given:  # no single row outweighs a source class
        weight = min(LABELLED_WEIGHT, len(given.rows) / len(one_hot) / 2)
        parts.append((target[given.rows], one_hot[given.labels], weight))
        judged = np.delete(judged, given.rows) if len(given.rows) < len(target) else judged
    rows, wanted, shares = zip(*parts, strict=True)
    weights = np.concatenate(
        [np.full(len(own), share / len(own)) for own, share in zip(rows, shares, strict=True)]
    )
    linear = softmax_regression(np.vstack(rows), np.vstack(wanted), weights, PENALTY)
    temperature = temperature_for(softmax(linear.logits(target[judged]), axis=1), decision.estimate)
    return Classifier(scaling, Linear(*(part / temperature for part in linear)))
