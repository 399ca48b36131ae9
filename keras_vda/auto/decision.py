"""What `auto` chose, and why, in plain words."""

from collections.abc import Sequence
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

from keras_vda.auto.confidence import ESTIMATE_ERROR, chances_of_being_right
from keras_vda.auto.mixing import Mixture
from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.common import Array
from keras_vda.errors import abridged

Reason: TypeAlias = Literal[
    "no shift", "all classes", "some classes", "adapting hurt", "poor features"
]

_ALIGNED = "a match of the target to the source's class centres"
_MIXED = f"MCC ({{weight}} % of the vote) with source-only and {_ALIGNED}"
_EXPLANATIONS: dict[Reason, str] = {
    "no shift": "The target looks like the source, so auto kept to source-only.",
    "all classes": (
        "The target differs from the source, and no class is clearly absent from it, so auto "
        f"combined {_MIXED}."
    ),
    "some classes": (
        "The target seems to hold {count} of the {total} classes ({names}). MCC would fill the "
        f"others, so auto left those out of its training, and combined {_MIXED}."
    ),
    "adapting hurt": (
        "MCC split images that look alike among several classes, or evened out classes that seem "
        f"uneven, so auto left it out, and combined source-only with {_ALIGNED}."
    ),
    "poor features": (
        "The backbone's features hardly tell the target's classes apart, so auto could not check "
        "its candidates. Expect many errors, and try another --backbone or --recipe finetune. It "
        f"combined {_MIXED}."
    ),
}


def reason_for(near: Neighborhood, present: Array, mixture: Mixture) -> Reason:
    """Of a choice made under a shift."""
    if near.strangeness():
        return "poor features"
    if not present.all():
        return "some classes"
    if not near.believes(mixture.probabilities):
        return "poor features"
    return "all classes" if mixture.mcc_weight else "adapting hurt"


class Decision(NamedTuple):
    reason: Reason
    shift: float
    present: Array  # a flag for each class
    rows: Array  # the target images that were examined
    candidates: dict[str, Array]  # each one's probabilities for them
    chosen: list[str]
    labels: Array  # the soft labels that the classifier learns
    signs: Array  # for each image, what speaks for its label
    mcc_weight: float = 0.0

    @property
    def estimate(self) -> float:
        """Of the classifier's accuracy, as a share of 1."""
        return float(chances_of_being_right(self.signs).mean())

    def explanation(self, class_names: Sequence[str]) -> str:
        names = list(compress(class_names, self.present))
        estimate = min(round(100 * self.estimate), 99)
        why = _EXPLANATIONS[self.reason].format(
            count=len(names),
            total=len(class_names),
            names=abridged(names),
            weight=round(100 * self.mcc_weight),
        )
        return (
            f"{why} It smoothed the predictions over similar images and trained one classifier on "
            f"them. Estimated target accuracy: {estimate} %; in our tests such estimates "
            f"were off by {ESTIMATE_ERROR:.0f} points on average, and at times by 50."
        )
