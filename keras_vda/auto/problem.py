"""Both domains' embeddings, in the one space in which `auto` compares them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
from sklearn.preprocessing import normalize

from keras_vda.common import Array


class UnitScaling(NamedTuple):
    """Gives each block of columns unit length, and then an equal spread in the source.

    Attributes:
        origin: The mean of the source's class centres.
    """

    blocks: list[slice]
    origin: Array
    scale: Array

    @classmethod
    def of(cls, source: Array, labels: Array, widths: Sequence[int]) -> Self:
        blocks = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
        units = cls(blocks, np.zeros(1, "float32"), np.ones(1, "float32"))(source)
        spreads = [np.sqrt(len(blocks) * units[:, block].var(axis=0).sum()) for block in blocks]
        scale = np.repeat(spreads, widths).clip(1e-6).astype("float32")
        return cls(blocks, class_means(units, labels).mean(axis=0), scale)

    def __call__(self, rows: Array) -> Array:
        units = np.hstack([normalize(rows[:, block].astype("float32")) for block in self.blocks])
        return (units - self.origin) / self.scale


class Problem(NamedTuple):
    """Its rows are scaled already.

    Attributes:
        centers: Of the source's classes.
        names: For each class, the direction whose product with an image is their cosine in the
            image-text model, less a constant. None without such a model.
        source_shares: Of its classes.
        stated_shares: Of the target's, as the user gave them. NaN for a class that they left out.
        old_logits: An earlier model's, for the source's rows and then the target's.
        old_foreign: A flag for each of the target's rows that it calls unknown, if it does any.
    """

    source: Array
    labels: Array
    target: Array
    centers: Array
    scaling: UnitScaling
    names: Array | None
    source_shares: Array
    stated_shares: Array | None = None
    old_logits: Array | None = None
    old_foreign: Array | None = None

    @classmethod
    def of(
        cls,
        source: Array,
        labels: Array,
        target: Array,
        widths: Sequence[int],
        texts: Array | None = None,
    ) -> Self:
        """Every class must have a source image.

        Args:
            widths: Of each backbone's part of the features.
            texts: The classes' embeddings, in the space of the last backbone.
        """
        scaling, shares = UnitScaling.of(source, labels, widths), np.bincount(labels) / len(labels)
        source, last = scaling(source), scaling.blocks[-1]
        centers, names = class_means(source, labels), None
        if texts is not None:
            names = np.zeros_like(centers)
            names[:, last] = normalize(texts) * scaling.scale[last]
        return cls(source, labels, scaling(target), centers, scaling, names, shares)

    @property
    def num_classes(self) -> int:
        return len(self.centers)

    @property
    def within(self) -> float:
        """The variance of the source's features within a class."""
        return ((self.source - self.centers[self.labels]) ** 2).sum(axis=1).mean() + 1e-6

    def last_block(self) -> Self:
        """With the last backbone's features alone, at the spread that all had together."""
        last, factor = self.scaling.blocks[-1], len(self.scaling.blocks) ** 0.5
        source, target = factor * self.source[:, last], factor * self.target[:, last]
        return self._replace(source=source, target=target, centers=factor * self.centers[:, last])


def class_means(rows: Array, labels: Array) -> Array:
    return np.stack([rows[labels == each].mean(axis=0) for each in range(labels.max() + 1)])


def logits_of(probabilities: Array) -> Array:
    """Those whose mean over the classes is zero."""
    logits = np.log(probabilities.clip(1e-12))
    return logits - logits.mean(axis=1, keepdims=True)
