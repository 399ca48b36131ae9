"""Which of the target's images are of no source class.

A shift takes every image far from the source, so distance from it says little. Here an image looks
foreign if it both scores below the target's better images and lies apart from them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.cluster import AgglomerativeClustering
from sklearn.preprocessing import normalize

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.graph import NEIGHBORS, Graph
from keras_vda.auto.problem import Problem, class_means
from keras_vda.auto.self_training import LeaveOneOut
from keras_vda.common import Array
from keras_vda.data.rows import evenly_spaced

# All three were chosen on the study's cases. Whether to look at all is for the `Calibration`.
NOVEL = 0.15  # the novelty from which an image is foreign
COMMON = 0.15  # the share of such images from which all that match as poorly are foreign
FOREIGN_VOTE = 0.85  # its weight against a vote for a class, so that doubtful images stay known
GROUP_DISTANCE = 0.75  # mean cosine distance; within a class it is mostly less, between two more


class Scores(NamedTuple):
    """For each target image.

    Attributes:
        novelty: How far its top logit falls short, times how far it lies from the best images.
        match: Its top logit, plus its cosine with that class's centre.
    """

    novelty: Array
    match: Array

    def foreign(self) -> Array:
        """A flag for the novel images, and for all up to a match at which those are common.

        A foreign group is not novel if it is the best that a class which the target lacks can find.
        """
        novel, order = self.novelty > NOVEL, np.argsort(self.match)
        surplus = np.cumsum(novel[order] - COMMON)
        return novel | ((self.match <= self.match[order[surplus.argmax()]]) & (surplus.max() > 0))


class Detector:
    """It compares images in the last backbone's features, which go most by meaning."""

    def __init__(self, problem: Problem, graph: Graph, weights: Array) -> None:
        self._graph, block = graph, problem.blocks[-1]
        target, self._centers = problem.target[:, block], normalize(problem.centers[:, block])
        self._target = normalize(graph.smoothed(target - target.mean(axis=0)))
        source = normalize(Graph(problem.source).smoothed(problem.source[:, block]))
        self._usual_cosine = np.einsum("nd,nd->n", source, self._centers[problem.labels]).mean()
        self._usual_logit = max((problem.source @ weights).max(axis=1).mean(), LOGIT_SCALE)

    def scores(self, logits: Array) -> Scores:
        smoothed, target = self._graph.smoothed, self._target
        top = smoothed(logits.max(axis=1)) / self._usual_logit
        shortfall = (np.quantile(top, 0.75) - top).clip(0)
        # A class's prototype is the mean of its best images: a quarter of an even share.
        best = np.argsort(-smoothed(logits), axis=0)[: max(3, len(target) // (4 * len(logits.T)))]
        prototypes = normalize(target[best].mean(axis=0))
        distance = (self._usual_cosine - smoothed((target @ prototypes.T).max(axis=1))).clip(0)
        cosines = np.einsum("nd,nd->n", target, self._centers[logits.argmax(axis=1)])
        return Scores(shortfall * distance, top + smoothed(cosines))


def voted(target: Array, labels: Array, classes: int, rounds: int = 5) -> Array:
    """A flag for those that the other images vote foreign. Odd images of a known class return.

    Args:
        labels: To start from, with `classes` for the foreign images.
    """
    votes, shares = LeaveOneOut(target - target.mean(axis=0)), np.eye(classes + 1)[labels]
    weights = LOGIT_SCALE * np.r_[np.ones(classes), FOREIGN_VOTE]
    for _ in range(rounds):
        mean = shares.mean(axis=0)
        shares = softmax(weights * (mean + votes.predict(shares - mean)), axis=1)
    return shares.argmax(axis=1) == classes


def groups_of(target: Array, foreign: Array, most: int = 2000) -> list[Array]:
    """The rows of foreign images that look alike: large groups first, typical images first."""
    rows = np.flatnonzero(foreign)
    features = normalize(target[rows] - target.mean(axis=0)) if len(rows) else target[rows]
    sample = features[evenly_spaced(len(rows), most)]
    if len(sample) < NEIGHBORS:
        return []
    found = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=GROUP_DISTANCE
    ).fit_predict(1 - sample @ sample.T)
    cosines = features @ class_means(sample, found).T
    order = np.argsort(-cosines.max(axis=1), kind="stable")
    nearest = cosines.argmax(axis=1)[order]
    groups = (rows[order[nearest == each]] for each in np.unique(nearest))
    return sorted((each for each in groups if len(each) >= NEIGHBORS), key=len, reverse=True)
