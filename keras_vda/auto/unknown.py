"""Which of the target's images are of no source class.

A shift takes every image far from the source, so distance from it says little. Here an image is
judged only against the rest of this target.
"""

import numpy as np
from scipy.special import softmax
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.preprocessing import normalize

from keras_vda.auto.candidates.probe import LOGIT_SCALE
from keras_vda.auto.graph import NEIGHBORS, Graph
from keras_vda.auto.problem import Problem, class_means
from keras_vda.auto.self_training import LeaveOneOut
from keras_vda.auto.shares import concentration
from keras_vda.common import Array, evenly_spaced
from keras_vda.data.labels.shares import class_shares

# All three were chosen on the study's cases.
LEAST_SPREAD = 0.3  # so that a target of near copies does not magnify its every difference
SUSPECT = 0.28  # the chance of being foreign from which an image is put to the vote
FOREIGN_VOTE = 0.85  # its weight against a vote for a class, so that doubtful images stay known
GROUP_DISTANCE = 0.75  # mean cosine distance; within a class it is mostly less, between two more


def novelty(
    problem: Problem, aligned: Array, labels: Array, unadapted: Array, noise: float
) -> Array:
    """For each image, what speaks for its being foreign, averaged over those that look like it.

    The columns are how far it falls short of the target's best quarter in three ways, how closely
    its neighbours resemble it, how uneven the classes are before and after adapting, and a
    constant. A foreign class is a tight group that falls short. So is the part of a common class
    that adapting has given to the others.

    Args:
        aligned: The logits without the offset.
        labels: Of the images, if none is foreign.
        unadapted: The logits without adaptation.
        noise: The standard deviation of a logit within a source class.
    """
    centered, last = problem.target - problem.target.mean(axis=0), problem.scaling.blocks[-1]
    shares = np.bincount(labels, minlength=problem.num_classes) / len(labels)
    graph, target = Graph(centered), centered + (shares @ problem.centers).astype("float32")

    def shortfall(values: Array) -> Array:
        # Each class counts alike, or else the rare ones would fall short of the commonest.
        smoothed, weights = graph.smoothed(values), 1 / shares[labels]
        return np.quantile(smoothed, 0.75, method="inverted_cdf", weights=weights) - smoothed

    top = aligned.max(axis=1)
    # The last backbone goes most by meaning. This is the cosine distance, without its whole matrix.
    units = (normalize(side[:, last]) for side in (target, problem.source))
    distance = pairwise_distances_argmin_min(*units)[1] ** 2 / 2
    # A class's prototype is the mean of its best images: a quarter of its share.
    rows, ranks = normalize(graph.smoothed(target)), np.argsort(-graph.smoothed(aligned), axis=0)
    counts = (shares * len(rows) / 4).astype(int).clip(3)
    best = zip(ranks.T, counts, strict=True)
    prototypes = normalize([rows[order[:count]].mean(axis=0) for order, count in best])
    tightness = graph.smoothed(graph.closeness)
    shortfalls = np.c_[
        shortfall(top) / (np.quantile(top, 0.75) + 3 * noise),
        shortfall(-distance),
        shortfall((rows @ prototypes.T).max(axis=1)),
    ]
    # In units of the spread within the better half, so that a small but clear gap counts.
    spread = np.ptp(np.quantile(shortfalls, [0.1, 0.5], axis=0), axis=0) + LEAST_SPREAD
    return np.column_stack(
        [
            np.arcsinh(shortfalls / spread),
            tightness - np.median(tightness),
            np.full(len(rows), concentration(class_shares(unadapted))),
            np.full(len(rows), concentration(shares)),
            np.ones(len(rows)),
        ]
    )


def voted(votes: LeaveOneOut, logits: Array, chances: Array, rounds: int = 5) -> Array:
    """A flag for those that the other images vote foreign. Odd images of a known class return."""
    classes = logits.shape[1]
    labels = np.eye(classes + 1)[np.where(chances > SUSPECT, classes, logits.argmax(axis=1))]
    weights = LOGIT_SCALE * np.r_[np.ones(classes), FOREIGN_VOTE]
    for _ in range(rounds):
        labels = softmax(weights * (labels.mean(axis=0) + votes.predict(labels)), axis=1)
    return labels.argmax(axis=1) == classes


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


def most_novel(target: Array, chances: Array) -> Array:
    """The rows of the largest group among the tenth that is likeliest to be foreign."""
    order = np.argsort(-chances, kind="stable")[: max(NEIGHBORS, len(chances) // 10)]
    return next(iter(groups_of(target, np.isin(np.arange(len(chances)), order))), order)
