"""Whether adaptation helped, with labels or without."""

from typing import NamedTuple

import numpy as np

from keras_vda.common import UNLABELLED, Array, Config

TOLERATED_LOSS = 3.0  # points of balanced accuracy
TELLING_DIFFERENCE = 0.01  # in the default score; `scripts/compare_scores.py` tests this limit
Z_95 = 1.96


class Gain(NamedTuple):
    """How one classifier compares with another on the same labelled images."""

    images: int
    mended: int
    broken: int
    points: float
    low: float  # of the 95 % interval for new images like these
    high: float


def paired_gain(labels: Array, before: Array, after: Array) -> Gain:
    """The interval is Agresti and Min's (2005): Wald's, with half an image added to each cell."""
    known = labels != UNLABELLED
    was_right, is_right = (labels == before)[known], (labels == after)[known]
    mended, broken = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())
    images, net = int(known.sum()), mended - broken
    margin = Z_95 * np.sqrt(mended + broken + 1 - net**2 / (images + 2))
    low, high = np.clip(100 * (net + np.array([-margin, margin])) / (images + 2), -100, 100)
    return Gain(images, mended, broken, 100 * net / images, float(low), float(high))


def balanced_accuracy(labels: Array, predicted: Array) -> float:
    """The mean of the classes' accuracies. Some label must be known."""
    present = np.unique(labels[labels != UNLABELLED])
    return round(100 * float(np.mean([(predicted[labels == y] == y).mean() for y in present])), 4)


def verdict(result: str, headline: str, detail: str) -> Config:
    return {"result": result, "headline": headline, "text": f"{headline} {detail}".strip()}


def without_labels(
    changed: float,
    collapse: str | None,
    gain: float,
    because: str,
    old: str,
    lack: str,
    advice: str,
) -> Config:
    """From the share of the target whose class `changed`, and a `gain` that needs no label.

    Args:
        collapse: How the predictions have collapsed, if they have.
        because: A clause that says where the gain comes from.
        old: What to call the model that was not adapted.
        lack: Why no labels judge it.
    """
    if collapse:
        return verdict(
            "collapsed", "Adaptation may have failed.", f"{lack}, but {collapse}. {advice}"
        )
    if not changed:
        detail = f"It classifies the target just as {old} does."
        return verdict("unknown", "Adaptation changed no prediction.", detail)
    detail = f"{lack}. It changed the class of {changed:.0%} of the target{because}. {advice}"
    if gain > TELLING_DIFFERENCE:
        return verdict("probably helped", "Adaptation probably helped.", detail)
    if gain < -TELLING_DIFFERENCE:
        return verdict("probably hurt", "Adaptation probably hurt.", detail)
    return verdict("unknown", "Cannot tell whether adaptation helped.", detail)


def by_labels(labels: Array, before: Array, after: Array, which: str, remedy: str) -> Config:
    """From images that nothing was trained on.

    Args:
        which: What to call them.
        remedy: What to do if adaptation hurt.
    """
    gain = paired_gain(labels, before, after)
    detail = f"Of {gain.images} {which} it mended {gain.mended} and broke {gain.broken}"
    return _judged(gain, detail, labels, before, after, remedy)


def by_cross_validation(checked: Array, changed: float, remedy: str) -> Config:
    """From a `Decision`'s `checked`, given the share of the target whose class `changed`.

    The images that are chosen for labelling are more often in doubt than the rest. So they only
    say who is right where the two models differ, and the target says how often they do.
    """
    labels, before, after = checked
    detail = f"Both models learnt its labels. In cross-validation on those {len(labels)}, adapting"
    if not ((differ := before != after).any() and changed):
        detail += f" changed {differ.sum()} answers. It changed {changed:.0%} of the target's."
        return verdict("unclear", "Adaptation made no clear difference.", detail)
    gain = paired_gain(*checked[:, differ])
    gain = Gain(*gain[:3], *(changed * points for points in gain[3:]))
    detail += f" mended {gain.mended} and broke {gain.broken}. For the whole target that suggests"
    return _judged(gain, detail, labels, before, after, remedy)


def _judged(
    gain: Gain, detail: str, labels: Array, before: Array, after: Array, remedy: str
) -> Config:
    had, has = (balanced_accuracy(labels, each) for each in (before, after))
    detail += (
        f": {gain.points:+.1f} points (95 % interval {gain.low:+.1f} to {gain.high:+.1f}). "
        f"Balanced accuracy went from {had:.1f} to {has:.1f} %."
    )
    classes = len(set(labels.tolist()) - {UNLABELLED})
    is_guessing = classes > 1 and has <= round(100 / classes, 4)
    result, headline = "unclear", "Adaptation made no clear difference."
    if gain.low > 0 and (has < had - TOLERATED_LOSS or is_guessing):
        headline = "Adaptation raised the accuracy, but fails on the rarer classes."
    elif gain.low > 0:
        result, headline = "helped", "Adaptation helped."
    elif gain.high < 0:
        result, headline = "hurt", f"Adaptation hurt: {remedy}."
    ends = [round(gain.low, 2), round(gain.high, 2)]
    return verdict(result, headline, detail) | {"gain": round(gain.points, 2), "interval": ends}
