"""Which images look alike to the pretrained backbone, within and across the two domains."""

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from keras_vda.common import Array

NEIGHBORS = 7
SOURCE_NEIGHBORS = 3
SMOOTHING_ROUNDS = 15
MAX_SMOOTHING = 0.9  # where agreement is not looked at
FULL_SMOOTHING = 0.99  # only where all neighbours agree
BLENDING, BLENDING_ROUNDS = 0.8, 3
COHERENT = 0.55  # below this agreement, neighbours say little about classes
MAX_CHANCE = 0.9  # a target may truly hold one class
ALIEN, FAMILIAR = 0.25, 0.35  # in `Neighborhood.resemblance`


class Neighborhood:
    """Each target image's nearest neighbours among the images of both domains.

    Source images compete for the places. So in a target too small to hold its own clusters, an
    image has few target neighbours, and smoothing leaves it alone.

    Attributes:
        source: The source's features, at unit length.
        target: The target's.
    """

    def __init__(self, source: Array, labels: Array, target: Array) -> None:
        self.source, self.labels, self.target = normalize(source), labels, normalize(target)
        both, rows = np.concatenate([self.target, self.source]), len(target)
        count = min(NEIGHBORS, len(both) - 1)
        self._nearest = _search(both, count).kneighbors(return_distance=False)[:rows]
        starts = np.arange(0, rows * count + 1, count)
        links = sparse.csr_array(
            (np.ones(rows * count), self._nearest.ravel(), starts), (rows, len(both))
        )[:, :rows]
        # A link that is not returned counts half: outliers point at clusters that are not theirs.
        self._links = (links + links.minimum(links.T)) / (2 * count)

    def shift(self) -> float:
        """The chance that a target image lies further from the source than a source image does.

        It is 0.5 if both domains come from one distribution, and 1 if they lie wholly apart.
        Classes too small to hold an image's neighbours give no yardstick: then a shift is assumed.
        """
        if np.median(np.bincount(self.labels)) <= SOURCE_NEIGHBORS:
            return 1.0
        search = _search(self.source, min(SOURCE_NEIGHBORS, len(self.source) - 1))
        own, other = (search.kneighbors(rows)[0].mean(axis=1) for rows in (None, self.target))
        mean_rank = rankdata(np.concatenate([own, other]))[len(own) :].mean()
        return float((mean_rank - (len(other) + 1) / 2) / len(own))

    def resemblance(self) -> float:
        """The target's mean cosine with its nearest class centres, as a share of the source's."""
        centers = normalize(class_centers(self.source, self.labels, self.labels.max() + 1))
        own, other = ((rows @ centers.T).max(axis=1).mean() for rows in (self.source, self.target))
        return float(other / max(own, 1e-6))

    def novelty(self) -> float:
        """0 for any usual shift, rising to 1 for a target that resembles no class."""
        return float(np.interp(self.resemblance(), (ALIEN, FAMILIAR), (1, 0)))

    def agreement(self, probabilities: Array) -> Array:
        """For each target image, the share of its neighbours that are of its predicted class."""
        classes = probabilities.argmax(axis=1)
        around = np.concatenate([classes, self.labels])[self._nearest]
        return (around == classes[:, None]).mean(axis=1)

    def source_neighbors(self) -> Array:
        """For each target image, the share of its neighbours that are of the source."""
        return (self._nearest >= len(self.target)).mean(axis=1)

    def coherence(self, probabilities: Array) -> float:
        """The mean agreement beyond chance, which is low for a model that has collapsed."""
        chance = (np.bincount(probabilities.argmax(axis=1)) ** 2).sum() / len(probabilities) ** 2
        return float(beyond_chance(self.agreement(probabilities).mean(), chance))

    def believes(self, probabilities: Array) -> bool:
        return self.coherence(probabilities) >= COHERENT

    def familiarity(self, likeness: Array) -> Array:
        """For each likeness, the share of source images that are less like their neighbours."""
        search = _search(self.source, min(SOURCE_NEIGHBORS, len(self.source) - 1))
        own = (1 - search.kneighbors()[0] ** 2 / 2).mean(axis=1)  # cosines, at unit length
        return np.searchsorted(np.sort(own), likeness) / len(own)

    def smoothed(self, probabilities: Array, strength: float = MAX_SMOOTHING) -> Array:
        """Label propagation: each round takes `strength` from the neighbours."""
        spread = probabilities
        for _ in range(SMOOTHING_ROUNDS):
            spread = strength * (self._links @ spread) + (1 - strength) * probabilities
        return (spread / spread.sum(axis=1, keepdims=True)).astype("float32")

    def blended(self, scores: Array) -> Array:
        """Like `smoothed`, for scores of any sign: what an image lacks in links stays its own."""
        kept = (1 - BLENDING * self._links.sum(axis=1))[:, None] * scores
        blend = scores
        for _ in range(BLENDING_ROUNDS):
            blend = BLENDING * (self._links @ blend) + kept
        return blend

    def smoothed_with_care(self, probabilities: Array) -> Array:
        """The less neighbours agree, the more often a link joins two classes, so the gentler."""
        agreement = self.agreement(probabilities).mean()
        return self.smoothed(probabilities, FULL_SMOOTHING * agreement**2.5)


def beyond_chance(agreement: Array, chance: Array) -> Array:
    """Cohen's kappa."""
    chance = np.minimum(chance, MAX_CHANCE)
    return (agreement - chance) / (1 - chance)


def class_centers(rows: Array, classes: Array, num_classes: int) -> Array:
    weights = 1 / np.bincount(classes)[classes]
    places = (classes, np.arange(len(rows)))
    return sparse.csr_array((weights, places), (num_classes, len(rows))) @ rows


def likeness_to_classes(rows: Array, others: Array, labels: Array, num_classes: int) -> Array:
    """Each row's mean cosine with its nearest `others` of each class; 0 if the class has none."""
    cosines = (rows @ others[labels == each].T for each in range(num_classes))
    nearest = (np.sort(each, axis=1)[:, -SOURCE_NEIGHBORS:] for each in cosines)
    return np.stack([each.sum(axis=1) / max(1, each.shape[1]) for each in nearest], axis=1)


def _search(rows: Array, count: int) -> NearestNeighbors:
    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(rows)
