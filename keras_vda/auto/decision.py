"""What `auto` chose, and why, in plain words."""

from collections.abc import Iterator, Sequence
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

_FINDINGS: dict[Reason, str] = {
    "no shift": "The target looks like the source, so auto kept to source-only.",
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
    outlines: bool = False  # whether they joined the backbone's features
    coherence_gain: float = 0.0  # of the labels over source-only's, in `Neighborhood.coherence`

    @property
    def estimate(self) -> float:
        """Of the classifier's accuracy, as a share of 1."""
        return float(chances_of_being_right(self.signs).mean())

    def explanation(self, class_names: Sequence[str]) -> str:
        return " ".join(self._sentences(class_names))

    def _sentences(self, class_names: Sequence[str]) -> Iterator[str]:
        yield _FINDINGS[self.reason]
        if not self.present.all():
            names = list(compress(class_names, self.present))
            yield (
                f"The target seems to hold {len(names)} of the {len(class_names)} classes "
                f"({abridged(names)}). MCC would fill the others, so it was trained without them."
            )
        if self.outlines:
            yield (
                "The images' outlines tell the source's classes apart better than the backbone "
                "does, so auto compared images by both."
            )
        if self.reason != "no shift":
            voters = ["a match of the target to the source's class centres"]
            voters += ["source-only"] * ("source-only" in self.chosen)
            voters += [f"MCC ({100 * self.mcc_weight:.0f} % of the vote)"] * (self.mcc_weight > 0)
            yield f"Auto relied on {' and on '.join(voters)}."
        yield (
            "One classifier was trained on its predictions, smoothed over similar images. "
            f"Estimated target accuracy: {min(round(100 * self.estimate), 99)} %. On new kinds of "
            f"shift, such estimates were off by {ESTIMATE_ERROR:.0f} points on average, and at "
            "times by 50."
        )
