"""What `auto` chose, and why, in plain words."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from keras_vda.auto.confidence import (
    ESTIMATE_ERROR,
    NEW_SHIFT_ERROR,
    WORST_ERROR,
    chances_of_being_right,
)
from keras_vda.auto.mixing import Mixture
from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.common import Array
from keras_vda.errors import abridged
from keras_vda.selection.collapse import class_shares, is_one_class

Reason: TypeAlias = Literal[
    "no shift", "all classes", "some classes", "adapting hurt", "poor features"
]

_FINDINGS: dict[Reason, str] = {
    "no shift": "Auto found no shift from the source to the target, so it built on source-only.",
    "all classes": "The target differs from the source, and no class is clearly absent from it.",
    "some classes": "The target differs from the source.",
    "adapting hurt": (
        "The target differs from the source. MCC split images that look alike among several "
        "classes, or evened out classes that seem uneven, so auto left it out."
    ),
    "poor features": (
        "The backbone's features hardly tell the target's classes apart, so auto could not check "
        "its candidates. Expect many errors, and try another --backbone or --recipe finetune."
    ),
}
_ONE_CLASS = (
    "Nearly all of the target looks like one class, so auto could not check its candidates. Unless "
    "it truly is that narrow, expect many errors, and try another --backbone or --recipe finetune."
)


def reason_for(near: Neighborhood, present: Array, mixture: Mixture) -> Reason:
    """Of a choice made under a shift."""
    if near.novelty():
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
    features: Array  # each image's `confidence_features`
    mcc_weight: float = 0.0
    unadapted_weight: float = 0.0
    with_hog: bool = False  # whether HOG joined the backbone's features
    coherence_gain: float = 0.0  # of the labels over source-only's, in `Neighborhood.coherence`

    @property
    def estimate(self) -> float:
        """Of the classifier's accuracy, as a share of 1."""
        return float(chances_of_being_right(self.features).mean())

    def explanation(self, class_names: Sequence[str]) -> str:
        return " ".join(self._sentences(class_names))

    def _sentences(self, class_names: Sequence[str]) -> Iterator[str]:
        narrow = self.reason == "poor features" and is_one_class(self.labels)
        yield _ONE_CLASS if narrow else _FINDINGS[self.reason]
        total, predicted = len(class_names), np.count_nonzero(class_shares(self.labels))
        if not self.present.all():
            names = list(compress(class_names, self.present))
            yield (
                f"The target seems to hold {len(names)} of the {total} classes "
                f"({abridged(names)}), so MCC, which gives every class some images, was limited to "
                "those. A class of very few images can be overlooked."
            )
        elif predicted < total:
            yield f"In the end, {predicted} of the {total} classes received images."
        if self.with_hog:
            yield (
                "The images' edges (HOG) tell the source's classes apart better than the backbone "
                "does, so auto compared images by both."
            )
        if self.reason != "no shift":
            yield f"The vote: {', '.join(self._votes())}."
        yield (
            "One classifier was trained on the predictions, smoothed over similar images. "
            f"Estimated target accuracy: {min(round(100 * self.estimate), 99)} %. In our tests "
            f"estimates were off by {ESTIMATE_ERROR} points on average, by {NEW_SHIFT_ERROR} under "
            f"new kinds of shift, and at worst by {WORST_ERROR}."
        )

    def _votes(self) -> list[str]:
        mcc, unadapted = round(100 * self.mcc_weight), round(100 * self.unadapted_weight)
        votes = {
            "MCC": mcc,
            "alignment with the source's classes": 100 - mcc - unadapted,
            "source-only": unadapted,
        }
        return [f"{name} {share} %" for name, share in votes.items() if share]
