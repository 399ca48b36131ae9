"""Both domains' features, in the one space in which `auto` compares them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
from sklearn.preprocessing import normalize

from keras_vda.common import Array

ADDED_SHARE = 1 / 3  # as much as each of the two default backbones


class Problem(NamedTuple):
    """The origin is the mean of the source's class centres.

    Attributes:
        centers: Of the source's classes.
        blocks: The columns of each backbone. Each backbone's source features are equally spread.
        names: For each class, the direction whose product with an image is their cosine in the
            image-text model, less a constant. None without such a model.
        origin: Among the backbones' features, once each backbone's have unit length.
        scale: What each of those is then divided by.
        source_shares: Of its classes.
        stated_shares: Of the target's, as the user gave them. NaN for a class that they left out.
        old_logits: An earlier model's, for the source's rows and then the target's.
    """

    source: Array
    labels: Array
    target: Array
    centers: Array
    blocks: list[slice]
    names: Array | None
    origin: Array
    scale: Array
    source_shares: Array
    stated_shares: Array | None = None
    old_logits: Array | None = None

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
        blocks = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
        source, target = (
            np.hstack([normalize(rows[:, block].astype("float32")) for block in blocks])
            for rows in (source, target)
        )
        spreads = [np.sqrt(len(blocks) * source[:, block].var(axis=0).sum()) for block in blocks]
        scale = np.repeat(spreads, widths).clip(1e-6).astype("float32")
        centers = class_means(source, labels)
        origin, shares = centers.mean(axis=0), np.bincount(labels) / len(labels)
        source, target, centers = ((x - origin) / scale for x in (source, target, centers))
        names = None
        if texts is not None:
            names = np.zeros_like(centers)
            names[:, blocks[-1]] = normalize(texts) * scale[blocks[-1]]
        return cls(source, labels, target, centers, blocks, names, origin, scale, shares)

    def with_features(self, source: Array, target: Array) -> Self:
        """With another backbone's before its own. They get `ADDED_SHARE` of the variance."""
        added, width = self.of(source, self.labels, target, source.shape[1:]), source.shape[1]
        new, old = ADDED_SHARE**0.5, (1 - ADDED_SHARE) ** 0.5
        return self._replace(
            source=np.hstack([new * added.source, old * self.source]),
            target=np.hstack([new * added.target, old * self.target]),
            centers=np.hstack([new * added.centers, old * self.centers]),
            blocks=added.blocks + [slice(b.start + width, b.stop + width) for b in self.blocks],
            names=None if self.names is None else np.pad(self.names / old, [(0, 0), (width, 0)]),
        )

    @property
    def num_classes(self) -> int:
        return len(self.centers)


def class_means(rows: Array, labels: Array) -> Array:
    return np.stack([rows[labels == each].mean(axis=0) for each in range(labels.max() + 1)])


def logits_of(probabilities: Array) -> Array:
    """Those whose mean over the classes is zero."""
    logits = np.log(probabilities.clip(1e-12))
    return logits - logits.mean(axis=1, keepdims=True)
