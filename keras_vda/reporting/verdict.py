"""Whether adaptation helped, as far as labels show it."""

from keras_vda.common import Array, Config
from keras_vda.data.domains import UNLABELLED
from keras_vda.reporting.metrics import Gain, balanced_accuracy, paired_gain

TOLERATED_LOSS = 3.0  # points of balanced accuracy


def verdict(result: str, headline: str, detail: str) -> Config:
    return {"result": result, "headline": headline, "text": f"{headline} {detail}".strip()}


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
    detail = f"In cross-validation on the {len(labels)} labels that it was given, it"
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
