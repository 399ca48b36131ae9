"""The source's classes as Gaussians, which can stand in for its images."""

from typing import NamedTuple, Self

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.utils.extmath import randomized_svd

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.problem import class_means, logits_of
from keras_vda.common import MAX_ROWS, Array

DRAWS = 200  # for each class; with fewer, the result varies with the seed
COMPONENTS = 256  # of the covariance; the rest is taken for noise, as in probabilistic PCA


class ClassStatistics(NamedTuple):
    """Of the source's features. All classes share one covariance.

    Attributes:
        classes: The places, among a model's, of those that had a row.
        axes: The covariance's principal axes, each as long as its standard deviation.
        noise: The standard deviation of each feature beyond those.
        embeddings: Of the classes' names, if the backbone has an image-text model.
        is_pretrained: Whether the backbone is still the one that its name stands for.
        counts: Of each class's images in the source.
    """

    classes: Array
    means: Array
    axes: Array
    noise: Array
    embeddings: Array | None = None
    is_pretrained: bool = False
    counts: Array | None = None

    @classmethod
    def of(cls, features: Array, labels: Array) -> Self:
        classes, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
        means = class_means(features, labels)
        residuals = (features - means[labels]) / np.sqrt(len(labels), dtype="float32")
        _, deviations, axes = randomized_svd(residuals, COMPONENTS, n_iter=2, random_state=0)
        axes *= deviations[:, None]
        rest = (residuals**2).sum(axis=0) - (axes**2).sum(axis=0)
        return cls(classes, means, axes, np.sqrt(rest.clip(0)), counts=counts)

    @classmethod
    def implied(cls, features: Array, probabilities: Array) -> Self:
        """Those of a source that would teach a classifier these predictions, for want of the real.

        Each mean is the nearest point at which the linearised classifier is sure of its class.
        """
        logits, classes = logits_of(probabilities), probabilities.shape[1]
        weights = Ridge(1e-2 * features.var(axis=0).sum() + 1e-6).fit(features, logits).coef_
        wanted = LOGIT_SCALE * (np.eye(classes) - 1 / classes) - logits.mean(axis=0)
        means = features.mean(axis=0) + wanted @ np.linalg.pinv(weights.T, 1e-3)
        noise = np.full(features.shape[1], np.sqrt(features.var(axis=0).mean()), "float32")
        return cls(np.arange(classes), means.astype("float32"), features[:0], noise)

    def with_classes(self, features: Array, labels: Array) -> Self:
        """And those that only the target has, from its labelled images. Their names say nothing.

        The offset between the domains, as the other classes show it, is taken off their means.
        """
        is_old = np.isin(labels, self.classes)
        rows = (labels[is_old, None] == self.classes).argmax(axis=1)
        offset = (features[is_old] - self.means[rows]).sum(axis=0) / max(len(rows), 1)
        new, places = np.unique(labels[~is_old], return_inverse=True)
        order = np.argsort(np.r_[self.classes, new])
        means = np.concatenate([self.means, class_means(features[~is_old], places) - offset])
        texts = self.embeddings
        return self._replace(
            classes=np.r_[self.classes, new][order],
            means=means[order],
            embeddings=None if texts is None else np.pad(texts, [(0, len(new)), (0, 0)])[order],
            counts=None if self.counts is None else np.r_[self.counts, np.bincount(places)][order],
        )

    def sample(self, seed: int, each: int | None = None) -> tuple[Array, Array]:
        """Rows and their labels, so many a class. In opposite pairs, to keep the means."""
        each = each or max(min(DRAWS, MAX_ROWS // len(self.classes)), 2)
        rng, count = np.random.default_rng(seed), len(self.classes) * (each // 2)
        half = rng.standard_normal((count, len(self.axes)), "float32") @ self.axes
        half += rng.standard_normal(half.shape, "float32") * self.noise
        rows = np.resize(np.arange(len(self.classes)), 2 * count)
        return self.means[rows] + np.concatenate([half, -half]), self.classes[rows]
