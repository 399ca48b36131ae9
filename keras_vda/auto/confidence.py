"""How likely the chosen classes are to be right, judged without a label."""

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize

from keras_vda.auto.neighborhood import Neighborhood, class_centers, likeness_to_classes
from keras_vda.common import Array

# A logistic regression on `confidence_features`. `scripts/auto_accuracy.py --fit` fits one afresh.
# These came from a quicker stand-in for the candidates' training, so its values will differ a bit.
COEFFICIENTS = {
    "sureness": 0.59,
    "aligned lead": 0.65,
    "silhouette": 2.13,
    "source neighbours": -1.54,
    "class's familiarity": 4.36,
    "class's size": -0.63,
    "MCC's mean support": 1.24,
    "source-only's mean support": -1.06,
    "alignment's mean support": 6.11,
    "alignment's share of the choices": -3.97,
    "target's spread": 1.61,
    "spread between classes": 0.79,
}
INTERCEPT = -2.40
LEAST_SPREAD = 0.05  # of the source's
# In points: on average, on the cases set aside, and at worst. `docs/results.md` has the method.
ESTIMATE_ERROR, NEW_SHIFT_ERROR, WORST_ERROR = 5.5, 10, 35
TEMPERATURES = (0.1, 50.0)
BISECTIONS = 30


def confidence_features(
    near: Neighborhood,
    unadapted: Array,
    chosen: Array,
    mcc: Array | None = None,
    aligned: Array | None = None,
) -> Array:
    """For each target image, a row of numbers that speak for or against its chosen class.

    Source-only stands in for `mcc` and `aligned` where there was no shift to adapt to.
    """
    mcc, aligned = (unadapted if each is None else each for each in (mcc, aligned))
    (count, num_classes), classes = chosen.shape, chosen.argmax(axis=1)
    own, sizes = (np.arange(count), classes), np.bincount(classes)[classes]
    offset = (near.target - class_centers(near.source, near.labels, num_classes)[classes]).mean(0)
    likeness = likeness_to_classes(
        normalize(near.target - offset), near.source, near.labels, num_classes
    )
    # Without its offset, even a target that is all one blur lands on a class's centre.
    familiarity = (1 - near.novelty()) * near.familiarity(likeness[own])
    spread, source_spread = (max(_spread(rows), 1e-9) for rows in (near.target, near.source))
    centers = class_centers(near.target, classes, num_classes)
    features = {
        "sureness": logit(chosen[own].clip(1e-3, 1 - 1e-3)),
        "aligned lead": _lead(likeness, classes),
        "silhouette": _silhouette(near.target, centers, classes),
        "source neighbours": near.source_neighbors(),
        "class's familiarity": np.bincount(classes, familiarity)[classes] / sizes,
        "class's size": np.log(sizes / sizes.mean()),
        "MCC's mean support": near.smoothed(mcc)[own].mean(),
        "source-only's mean support": near.smoothed(unadapted)[own].mean(),
        "alignment's mean support": aligned[own].mean(),
        "alignment's share of the choices": (aligned.argmax(axis=1) == classes).mean(),
        "target's spread": np.log(np.clip(spread / source_spread, LEAST_SPREAD, 1)),
        "spread between classes": _spread(centers[classes]) / spread,
    }
    return np.stack(np.broadcast_arrays(*(features[name] for name in COEFFICIENTS)), axis=1)


def _spread(rows: Array) -> float:
    return float(rows.var(axis=0, dtype="float64").sum())


def _silhouette(rows: Array, centers: Array, classes: Array) -> Array:
    """1 at the own class's centre, and 0 midway to another's or with nothing to compare."""
    sizes, own = np.bincount(classes, minlength=len(centers)), (np.arange(len(rows)), classes)
    distances = euclidean_distances(rows, centers)
    to_own = distances[own]
    distances[own] = distances[:, sizes == 0] = np.inf
    to_rival = distances.min(axis=1)
    comparable = np.isfinite(to_rival) & (sizes[classes] > 1)
    return np.where(comparable, 1 - to_own / np.maximum(to_rival, to_own / 2 + 1e-6), 0)


def _lead(likeness: Array, classes: Array) -> Array:
    """How much more each image is like its class than like any other, in standard deviations."""
    is_own = np.arange(likeness.shape[1]) == classes[:, None]
    rival = np.where(is_own, -1, likeness).max(axis=1)
    return (likeness[is_own] - rival) / max(likeness.std(), 1e-6)


def chances_of_being_right(features: Array) -> Array:
    return expit(features @ list(COEFFICIENTS.values()) + INTERCEPT)


def tempered(probabilities: Array, chances: Array) -> Array:
    """Each row at the temperature that makes its top probability its chance. No order changes."""
    logits = _logits(probabilities)
    return softmax(logits / _temperatures(logits[:, None], chances)[:, None], axis=1)


def temperature_for(probabilities: Array, accuracy: float) -> float:
    """The one divisor of the logits that brings the mean confidence to `accuracy`."""
    return float(_temperatures(_logits(probabilities)[None], np.array([accuracy]))[0])


def _temperatures(groups: Array, confidences: Array) -> Array:
    """For each group of rows of logits, what gives that mean confidence, or comes nearest."""
    low, high = (np.full(len(groups), limit) for limit in TEMPERATURES)
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        found = softmax(groups / middle[:, None, None], axis=2).max(axis=2).mean(axis=1)
        too_sure = found > confidences
        low, high = np.where(too_sure, middle, low), np.where(too_sure, high, middle)
    return middle


def _logits(probabilities: Array) -> Array:
    return np.log(probabilities.astype("float64").clip(1e-38))
