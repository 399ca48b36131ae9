"""What `auto` concludes about a target."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from keras_vda.auto.classifier import Classifier
from keras_vda.auto.confidence import Calibration, evidence, least_gain, limit_for, tempered
from keras_vda.auto.few_labels import Given, corrected, source_only, speaks_against
from keras_vda.auto.labelling import Labeller, Labelling
from keras_vda.auto.problem import Problem
from keras_vda.auto.unknown import groups_of, most_novel
from keras_vda.common import Array
from keras_vda.data.labels.shares import class_shares

POOR = 0.7  # the estimate below which a run warns: about one error in three or more
# Where the known classes are told apart less well than this, foreign ones hide among the errors.
SEES_FOREIGN = 0.85
SMALL_TARGET = 150  # images; among fewer, a foreign quarter is often outvoted without a trace
FAR_APART = 0.4  # the part of the target whose class two sets of shares disagree on
PLAUSIBLE = 0.15  # the weight from which a hypothesis about the shares must lie within the range


class Decision(NamedTuple):
    """Each array has a row for each target image that was examined.

    Attributes:
        labels: The soft labels for the classifier. With foreign images, they have one more column.
        candidates: The classes that each candidate gives, without adaptation.
        groups: The rows of foreign images that look alike.
        estimate: Of the accuracy on the images that have no label, as a share of 1.
        interval: Its range; all of 0 to 1 if estimates of this kind were never checked.
        share_intervals: The lower ends of the ranges of the class shares, and then the upper ends.
        least_gain: In accuracy over the unadapted model, as far as it can be sure.
        source_only: That model, unless there is an old one.
        unadapted_shares: Those of its classes.
        stated_shares: As the user gave them, if they did. NaN for a class that they left out.
        is_cautious: Whether several readings of the shares fit, and it kept near that model.
        disputed: The share of images that would be foreign, if it cannot tell whether any are.
        most_novel: Then, the rows of the group that is likeliest to be.
        checked: For the labelled images: the true classes, and those that the unadapted and the
            adapted model give in cross-validation.
        is_unadapted: Whether that spoke against adapting.
        other_shares: Those that it would have found, if the stated ones are far from them.
    """

    labels: Array
    foreign: Array
    candidates: dict[str, Array]
    groups: list[Array]
    estimate: float
    interval: tuple[float, float]
    share_intervals: Array
    least_gain: float
    source_only: Classifier
    unadapted_shares: Array
    stated_shares: Array | None
    closed_set: bool
    had_names: bool
    is_cautious: bool = False
    disputed: float | None = None
    most_novel: Array | None = None
    checked: Array | None = None
    is_unadapted: bool = False
    other_shares: Array | None = None

    @property
    def shares(self) -> Array:
        return class_shares(self.labels)

    @property
    def is_mostly_right(self) -> bool:
        """Otherwise its labels tell nothing of the target's classes."""
        return self.estimate >= 0.5

    @property
    def expected_shares(self) -> Array:
        """What a collapse is measured against."""
        if self.is_mostly_right:
            return self.shares
        stated = np.nan * self.shares if self.stated_shares is None else self.stated_shares
        return np.nan_to_num(
            stated, nan=max(1 - np.nansum(stated), 0) / max(np.isnan(stated).sum(), 1)
        )

    def present(self, num_classes: int) -> Array:
        """A flag for each source class that received an image."""
        return self.shares[:num_classes] > 0

    def reason(self, num_classes: int) -> str:
        if self.estimate < POOR:
            return "poor features"
        return "all classes" if self.present(num_classes).all() else "some classes"


def decide(
    problem: Problem, calibration: Calibration, closed_set: bool, given: Given | None = None
) -> Decision:
    labeller = Labeller(problem)
    starts, sign, novelty = [labeller.closed], 0.0, np.zeros(len(problem.target))
    is_small = len(novelty) < SMALL_TARGET
    inherited = problem.old_foreign if is_small else None
    if not closed_set:
        novelty = expit(labeller.novelty @ calibration.novelty)
        opened, sign = labeller.opened(novelty, inherited)
        # Every rule for single images rejects good ones too, so the whole target must call for it.
        is_open = inherited is not None or sign > limit_for(len(novelty), calibration.foreign_limit)
        starts.insert(not is_open, opened)
    labelling, checked, is_unadapted = starts[0], None, False
    judged = np.ones(len(problem.target), bool)
    if given:
        labelling, checked, is_unadapted = _with_labels(labeller, starts, given)
        judged[given.rows] = len(given.rows) >= len(judged)

    found = evidence(labeller, labelling, novelty, len(given.rows) if given else 0)
    chances = expit(found @ calibration.coefficients)
    estimate, disputed = float(chances[judged].mean()), None
    is_blind = (is_small or estimate < SEES_FOREIGN) and not labelling.foreign.any()
    is_doubtful = inherited is not None or calibration.is_borderline(sign, len(novelty))
    if not closed_set and (is_blind or (is_doubtful and not given)):
        disputed = float(opened.foreign.mean())
    shares = class_shares(labelling.logits)
    low, high = calibration.interval(estimate, int(judged.sum()), shares)
    shares = calibration.share_intervals(shares, estimate)
    if labelling.is_cautious:  # the ranges span all readings that fit
        posterior, classes = labelling.posterior, problem.num_classes
        plausible = posterior.weights >= PLAUSIBLE
        readings = posterior.memberships[plausible][:, ~labelling.foreign].sum(axis=1) / len(judged)
        readings = np.r_[shares[:, :classes], readings]
        shares[:, :classes] = readings.min(axis=0), readings.max(axis=0)
        accuracies = posterior.accuracies(labelling.logits[:, :classes].argmax(axis=1))[plausible]
        low, high = float(accuracies.min(initial=low)), float(accuracies.max(initial=high))
    is_judged = calibration.errors is not None and not (disputed and labelling.foreign.any())
    last = problem.target[:, problem.scaling.blocks[-1]]
    return Decision(
        # Only half of the doubt: the classifier would not keep to the classes of flatter labels.
        tempered(labelling.logits, (1 + chances) / 2).astype("float32"),
        labelling.foreign,
        {name: (problem.target @ each).argmax(1) for name, each in labeller.candidates.items()},
        groups_of(last, labelling.foreign),
        estimate,
        (low * (1 - (disputed or 0)), high),  # if the choice was wrong, so are all those images
        shares,
        least_gain(labeller.unadapted, labelling, chances) if is_judged else 0.0,
        Classifier(problem.scaling, source_only(labeller, given)),
        class_shares(labeller.unadapted),
        problem.stated_shares,
        closed_set,
        problem.names is not None,
        labelling.is_cautious,
        disputed,
        None if disputed is None or labelling.foreign.any() else most_novel(last, novelty),
        checked,
        is_unadapted,
        None if problem.stated_shares is None or given else _other_shares(labeller, labelling),
    )


def _other_shares(labeller: Labeller, labelling: Labelling) -> Array | None:
    own = labeller.mixture.unstated(~labelling.foreign)
    return own if np.abs(own - labelling.posterior.mean).sum() / 2 > FAR_APART else None


def _with_labels(
    labeller: Labeller, starts: list[Labelling], given: Given
) -> tuple[Labelling, Array, bool]:
    """The labelling, and a `Decision`'s `checked` and `is_unadapted`."""

    def unadapted(labels: Given) -> Array:
        if labeller.problem.old_logits is not None:
            return labeller.unadapted
        return source_only(labeller, labels).logits(labeller.problem.target)

    checked = given.checked(unadapted, lambda labels: corrected(labeller, starts, labels).logits)
    labelling = corrected(labeller, starts, given)
    if is_worse := speaks_against(checked):
        labelling = given.imposed(labelling, unadapted(given))
    return labelling, checked, is_worse


def revised(first: Decision, second: Decision) -> Decision:
    """`first`, with a second opinion on its known rows from features that have learnt its labels.

    Those look surer than they are, so they only share in the labels and in the estimate. What is
    foreign stays as it was.
    """
    if first.is_unadapted:
        return first
    known = ~first.foreign
    labels, classes = first.labels.copy(), second.labels.shape[1]
    product = labels[known, :classes] * second.labels
    mass = labels[known, :classes].sum(axis=1, keepdims=True)
    labels[known, :classes] = mass * product / product.sum(axis=1, keepdims=True)
    change = known.mean() * (second.estimate - first.estimate)
    (low, high), (least, most), shares = first.interval, first.share_intervals, class_shares(labels)
    return first._replace(
        labels=labels,
        estimate=float(first.estimate + change / 2),
        interval=(min(low, second.interval[0]), max(high, second.interval[1])),
        share_intervals=np.stack([np.minimum(least, shares), np.maximum(most, shares)]),
    )
