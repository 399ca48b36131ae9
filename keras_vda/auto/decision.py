"""What `auto` chose, and why, in plain words."""

from collections.abc import Sequence
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

from keras_vda.auto.confidence import ESTIMATE_ERROR, chances_of_being_right
from keras_vda.common import Array
from keras_vda.errors import abridged

Reason: TypeAlias = Literal[
    "no shift", "all classes", "some classes", "adapting hurt", "poor features"
]

_EXPLANATIONS: dict[Reason, str] = {
    "no shift": "The target looks like the source, so auto kept to source-only.",
    "all classes": (
        "The target differs from the source and seems to hold most or all of its classes, so auto "
        "combined two strengths of MCC."
    ),
    "some classes": (
        "The target seems to hold {count} of the {total} classes ({names}). MCC would fill the "
        "others, so auto left those out of adaptation, and combined the result with source-only."
    ),
    "adapting hurt": (
        "Adaptation split images that look alike among several classes, so auto kept to "
        "source-only."
    ),
    "poor features": (
        "The backbone's features hardly tell the target's classes apart, so auto combined two "
        "strengths of MCC but could not check them. Expect many errors, and try another "
        "--backbone or --recipe finetune."
    ),
}


class Decision(NamedTuple):
    reason: Reason
    shift: float
    present: Array  # a flag for each class
    rows: Array  # the target images that were examined
    candidates: dict[str, Array]  # each one's probabilities for them
    chosen: list[str]
    labels: Array  # the soft labels that the classifier learns
    signs: Array  # for each image, what speaks for its label

    @property
    def estimate(self) -> float:
        """Of the classifier's accuracy, as a share of 1."""
        return float(chances_of_being_right(self.signs).mean())

    def explanation(self, class_names: Sequence[str]) -> str:
        names = list(compress(class_names, self.present))
        estimate = min(round(100 * self.estimate), 99)
        why = _EXPLANATIONS[self.reason].format(
            count=len(names), total=len(class_names), names=abridged(names)
        )
        return (
            f"{why} It smoothed the predictions over similar images and trained one classifier on "
            f"them. Estimated target accuracy: {estimate} %; in our tests such estimates "
            f"were off by {ESTIMATE_ERROR:.0f} points on average, and at times by 40."
        )
