"""Adapts to rows that are no network's embeddings: measurements, counts, principal components.

Between such domains the mean moves for many reasons, and the class shares often do. Removing the
offset and self-training, which gain most on embeddings, then lose as often as they gain. So this
only tames the columns that have moved most, and removes an offset that the data plainly shows.
"""

from typing import NamedTuple, Self, cast

import numpy as np
from scipy.linalg import solve
from scipy.special import logsumexp, softmax
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from keras_vda.auto.classifier import Classifier, Linear
from keras_vda.auto.decision import Decision
from keras_vda.auto.few_labels import Given, speaks_against
from keras_vda.auto.problem import class_means
from keras_vda.auto.self_training import pulled
from keras_vda.auto.shares import MAJORITY, MOST_MAJORITIES
from keras_vda.common import MAX_ROWS, Array, evenly_spaced
from keras_vda.data.labels.shares import class_shares

# All were chosen on the tables of docs/results.md.
LABEL_WEIGHT = 5.0  # of a given label, against a source row
PULL = 3.0  # towards the stated shares
# In log-likelihood a row: what an offset must gain, and by how much two fits count as equal.
OFFSET_GAIN, TOLERANCE = 1.0, 0.5
FEWEST_ROWS = 30  # of the target; some offset fits fewer by chance
NEVER = -1e3  # the logit of a class that no row has taught


class Standardizing(NamedTuple):
    """With `squashes`, the inverse hyperbolic sine then keeps far values from deciding alone.

    Attributes:
        offset: From the source to the domain whose rows it is given.
    """

    origin: Array
    scale: Array
    squashes: bool
    offset: Array | float = 0.0

    @classmethod
    def of(cls, *domains: Array, squashes: bool) -> Self:
        scaler = StandardScaler()
        for rows in filter(len, domains):
            scaler.partial_fit(rows)
        return cls(scaler.mean_, scaler.scale_, squashes)

    def __call__(self, rows: Array) -> Array:
        scores = (rows - self.offset - self.origin) / self.scale
        return np.arcsinh(scores) if self.squashes else scores


class Table(NamedTuple):
    """Both domains as they were given.

    Attributes:
        source_shares: Of its classes, which its rows need not have.
        stated_shares: Of the target's, as the user gave them. NaN for a class that they left out.
        old: A model to go on from. The source's rows then only stand in for those that it learnt.
    """

    source: Array
    labels: Array
    target: Array
    source_shares: Array
    stated_shares: Array | None = None
    old: Classifier | None = None

    def unadapted(self, given: Given | None = None) -> Classifier:
        """scikit-learn's usual logistic regression, or the old model."""
        if self.old:
            classes, (scaling, old) = len(self.source_shares), self.old
            linear = self._empty(given)
            linear.weights[:, :classes], linear.bias[:classes] = (x[..., :classes] for x in old)
            return Classifier(scaling, linear)
        scaling = Standardizing.of(self.source, squashes=False)
        return Classifier(scaling, self._regression(scaling, given))

    def adapted(self, offset: Array, given: Given | None) -> Classifier:
        """A column in which the domains differ much is spread widely over both, and counts less."""
        if self.old:
            scaling = cast(Standardizing, self.old.scaling)
        else:
            scaling = Standardizing.of(self.source, self.target - offset, squashes=True)
        scaling = scaling._replace(offset=offset)
        if self.old and not given:  # learning from the stand-ins would only lose
            linear = self.unadapted().linear
        else:
            linear = self._regression(scaling, given)
        if self.stated_shares is not None:
            bias = linear.bias + self._towards_shares(linear.logits(scaling(self.target)))
            linear = linear._replace(bias=bias)
        return Classifier(scaling, linear)

    def _empty(self, given: Given | None) -> Linear:
        width = given.width if given else len(self.source_shares)
        return Linear(np.zeros((self.source.shape[1], width)), np.full(width, NEVER))

    def _regression(self, scaling: Standardizing, given: Given | None) -> Linear:
        rows, labels = scaling._replace(offset=0.0)(self.source), self.labels
        weights = (self.source_shares * len(labels) / np.bincount(labels))[labels]
        if given:
            rows, labels = (
                np.r_[rows, scaling(self.target[given.rows])],
                np.r_[labels, given.labels],
            )
            weights = np.r_[weights, np.full(len(given.rows), LABEL_WEIGHT)]
        model = LogisticRegression(max_iter=1000).fit(rows, labels, weights)
        linear = self._empty(given)
        linear.bias[model.classes_] = 0
        learnt = model.classes_[-len(model.coef_) :]  # of two classes, only the second has weights
        linear.weights[:, learnt], linear.bias[learnt] = model.coef_.T, model.intercept_
        return linear

    def _towards_shares(self, logits: Array) -> Array:
        """The bias of the source's classes. Those that were left out share the rest as found."""
        assert self.stated_shares is not None
        stated, classes = self.stated_shares, len(self.source_shares)
        rest = softmax(logits[:, :classes], axis=1).mean(axis=0) * np.isnan(stated)
        rest *= max(1 - np.nansum(stated), 0) / max(rest.sum(), 1e-9)
        shares = np.nan_to_num(stated) + rest + 1e-3 / classes
        shares /= shares.sum()
        bias = np.log(shares / self.source_shares)
        bias += pulled(logits[:, :classes] + bias, np.zeros(classes), shares, PULL, steps=30)
        return np.pad(bias - shares @ bias, (0, logits.shape[1] - classes))


def decide(table: Table, given: Given | None) -> tuple[Decision, Classifier]:
    offset, target = plain_offset(table), table.target
    unadapted, adapted, checked = table.unadapted(given), table.adapted(offset, given), None
    if given:
        checked = given.checked(
            lambda labels: table.unadapted(labels)(target),
            lambda labels: table.adapted(offset, labels)(target),
        )
    is_unadapted = checked is not None and speaks_against(checked)
    classifier = unadapted if is_unadapted else adapted
    labels = classifier(target)
    return Decision(
        labels=labels,
        foreign=labels.argmax(axis=1) == (given.num_classes if given else -1),
        candidates={},
        groups=[],
        estimate=float(labels.max(axis=1).mean()),
        interval=(0.0, 1.0),
        share_intervals=np.repeat([[0.0], [1.0]], labels.shape[1], axis=1),
        least_gain=0.0,
        source_only=unadapted,
        unadapted_shares=class_shares(unadapted(target)),
        stated_shares=table.stated_shares,
        closed_set=True,
        had_names=False,
        checked=checked,
        is_unadapted=is_unadapted,
    ), classifier


class _Fit(NamedTuple):
    likelihood: float
    labels: Array
    shares: Array


def plain_offset(table: Table) -> Array:
    """Zero, unless the target is the source's classes moved by one offset, in only one way.

    The classes are taken for Gaussians, in the directions that divide them. Moved, they must fit
    the target much better than they do in place, and about as well as they fit the source.
    """
    scaling, classes = Standardizing.of(table.source, squashes=False), len(table.source_shares)
    source, target = (
        scaling(rows[evenly_spaced(len(rows), MAX_ROWS)]) for rows in (table.source, table.target)
    )
    labels = table.labels[evenly_spaced(len(table.labels), MAX_ROWS)]
    none = np.zeros(source.shape[1])
    if len(target) < FEWEST_ROWS or len(source) <= len(none) or len(set(labels)) < classes:
        return none
    centers = class_means(source, labels)
    projection = _discriminants(source - centers[labels], centers)
    means, points = centers @ projection, target @ projection

    def fit(points: Array, shares: Array, moves: bool, rounds: int = 15) -> _Fit:
        for _ in range(rounds):
            moved = points - moves * (points.mean(axis=0) - shares @ means)
            joint = moved @ means.T - (means**2).sum(axis=1) / 2 + np.log(shares)
            shares = softmax(joint, axis=1).mean(axis=0) + 1e-6
        likelihood = (logsumexp(joint, axis=1) - (moved**2).sum(axis=1) / 2).mean()
        return _Fit(float(likelihood), joint.argmax(axis=1), shares / shares.sum())

    even, usual = np.full(classes, 1 / classes), table.source_shares
    commonest = np.argsort(-fit(points, usual, False, 1).shares)[:MOST_MAJORITIES]
    starts = [even, usual, *(MAJORITY * np.eye(classes)[commonest] + (1 - MAJORITY) * even)]
    best, *others = sorted((fit(points, s, True) for s in starts), key=lambda f: -f.likelihood)
    least = max(
        fit(points, usual, False).likelihood + OFFSET_GAIN,
        fit(source @ projection, usual, False).likelihood - TOLERANCE * (classes - 1),
        *(
            each.likelihood + TOLERANCE
            for each in others
            if np.mean(each.labels != best.labels) > 0.15
        ),
    )
    offset = target.mean(axis=0) - best.shares @ centers
    return offset * scaling.scale if best.likelihood > least else none


def _discriminants(residuals: Array, centers: Array) -> Array:
    """Fisher's directions, along each of which a class has unit variance."""
    covariance = ledoit_wolf(residuals, assume_centered=True)[0] + 1e-6 * np.eye(centers.shape[1])
    directions = solve(covariance, (centers[1:] - centers[0]).T, assume_a="pos")
    projected = residuals @ directions
    variances, axes = np.linalg.eigh(projected.T @ projected / len(projected))
    kept = variances > 1e-9 * variances.max()
    return directions @ axes[:, kept] / np.sqrt(variances[kept])
