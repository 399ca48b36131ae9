"""What `auto` concluded, and that in plain words."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from keras_vda.auto.confidence import COVERAGE, Calibration, tempered
from keras_vda.auto.few_labels import Given, corrected
from keras_vda.auto.labelling import Labeller
from keras_vda.auto.problem import Problem
from keras_vda.auto.unknown import groups_of
from keras_vda.common import Array
from keras_vda.data.names import UNKNOWN
from keras_vda.errors import abridged

POOR = 0.7  # the estimate below which a run warns: about one error in three or more


class Decision(NamedTuple):
    """Each array has a row for each target image that was examined.

    Attributes:
        labels: The soft labels for the classifier. With foreign images, they have one more column.
        candidates: The classes that each candidate gives, without adaptation.
        groups: The rows of foreign images that look alike.
        estimate: Of the accuracy on the images that have no label, as a share of 1.
        interval: Its range; all of 0 to 1 if estimates of this kind were never checked.
        disputed: The share of images that would be foreign, if it cannot tell whether any are.
    """

    labels: Array
    foreign: Array
    candidates: dict[str, Array]
    groups: list[Array]
    estimate: float
    interval: tuple[float, float]
    closed_set: bool
    had_names: bool
    disputed: float = 0.0

    def present(self, num_classes: int) -> Array:
        """A flag for each source class that received an image."""
        return np.isin(np.arange(num_classes), self.labels.argmax(axis=1))

    def reason(self, num_classes: int) -> str:
        if self.estimate < POOR:
            return "poor features"
        return "all classes" if self.present(num_classes).all() else "some classes"

    def explanation(self, class_names: Sequence[str]) -> str:
        return " ".join(self._sentences(class_names))

    def _sentences(self, class_names: Sequence[str]) -> Iterator[str]:
        if "names" in self.candidates:
            yield "The classes' names fit the source's images, so auto used them with its labels."
        elif self.had_names:
            yield (
                "The classes' names say little about the source's images, so auto left them out. "
                "Plain English in --descriptions may do better."
            )
        names = list(compress(class_names, self.present(len(class_names))))
        if len(names) < len(class_names):
            yield (
                f"The target seems to hold {len(names)} of the {len(class_names)} classes "
                f"({abridged(names)})."
            )
        if self.disputed:
            yield (
                "It cannot tell whether the target holds other classes: about "
                f"{100 * self.disputed:.0f} % of it may. The model "
                f"{'answers' if self.foreign.any() else 'never answers'} {UNKNOWN}. The images "
                "that `keras-vda label` chooses would settle it, as would --closed-set if there "
                "are none."
            )
        elif self.foreign.any():
            yield (
                f"About {100 * self.foreign.mean():.0f} % of the target seems to be of no source "
                f"class, so the model also answers {UNKNOWN}. The report shows those images. If "
                "they do belong to your classes, train again with --closed-set."
            )
        elif not self.closed_set:
            yield f"It found no sign of other classes, so the model never answers {UNKNOWN}."
        estimate, low, high = (round(100 * each) for each in (self.estimate, *self.interval))
        if self.interval == (0, 1):
            yield (
                "The accuracy cannot be estimated with this backbone, recipe, image size or kind "
                f"of source. The confidences average {min(estimate, 99)} %, but were never checked."
            )
        else:
            yield (
                f"Estimated target accuracy: {min(estimate, 99)} % ({100 * COVERAGE:.0f} % range: "
                f"{low} to {high})."
            )
        if self.estimate < POOR:
            yield (
                "The features hardly tell the target's classes apart. Expect many errors, and that "
                "images of other classes go unnoticed."
            )


def decide(
    problem: Problem, calibration: Calibration, closed_set: bool, given: Given | None = None
) -> Decision:
    labeller = Labeller(problem)
    # Every rule for single images rejects good ones too, so the whole target must call for it.
    novelty = labeller.closed.scores.novelty.mean()
    is_open = not closed_set and novelty > calibration.novelty_limit
    labelling = labeller.opened() if is_open else labeller.closed
    judged = np.ones(len(problem.target), bool)
    if given:
        other = labeller.closed if is_open or closed_set else labeller.opened()
        labelling = corrected(max(labelling, other, key=given.agreement), problem.target, given)
        judged[given.rows] = len(given.rows) >= len(judged)
    chances = calibration.chances(labelling)
    estimate, disputed = float(chances[judged].mean()), 0.0
    if not closed_set and not given and calibration.is_borderline(novelty):
        disputed = float((labelling if is_open else labeller.opened()).foreign.mean())
    low, high = calibration.interval(estimate, int(judged.sum()))
    return Decision(
        # Only half of the doubt: the classifier would not keep to the classes of flatter labels.
        tempered(labelling.logits, (1 + chances) / 2).astype("float32"),
        labelling.foreign,
        {name: (problem.target @ each).argmax(1) for name, each in labeller.candidates.items()},
        groups_of(problem.target[:, problem.blocks[-1]], labelling.foreign),
        estimate,
        (low * (1 - disputed), high),  # if the choice was wrong, so are all those images
        closed_set,
        had_names=problem.names is not None,
        disputed=disputed,
    )


def revised(
    first: Decision, calibration: Calibration, given: Given | None, problem: Problem
) -> Decision:
    """`first`, with a second opinion from features that have learnt its labels.

    Those look surer than they are, so they only share in the labels and in the estimate. What is
    foreign stays as it was.
    """
    known = ~first.foreign
    own = problem._replace(target=problem.target[known])
    second = decide(own, calibration, True, given and given.among(known))
    labels, classes = first.labels.copy(), second.labels.shape[1]
    product = labels[known, :classes] * second.labels
    mass = labels[known, :classes].sum(axis=1, keepdims=True)
    labels[known, :classes] = mass * product / product.sum(axis=1, keepdims=True)
    change = known.mean() * (second.estimate - first.estimate)
    low, high = first.interval
    return first._replace(
        labels=labels,
        estimate=float(first.estimate + change / 2),
        interval=(min(low, second.interval[0]), max(high, second.interval[1])),
    )
