"""What `auto` concluded, in plain words."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from keras_vda.auto.confidence import COVERAGE
from keras_vda.auto.decision import POOR, Decision
from keras_vda.common import Array, Config
from keras_vda.data.labels.names import UNKNOWN, with_unknown
from keras_vda.errors import abridged
from keras_vda.selection.collapse import collapse_in
from keras_vda.verdict import TELLING_DIFFERENCE, by_cross_validation, verdict, without_labels

LARGE_SHARE = 0.25  # of the target; a smaller class or change is not worth a sentence
NO_TARGET = "No row is the target's, so this is a plain logistic regression."
OF_TABLE = (
    "The rows were taken for a table, so it cannot estimate its accuracy, its probabilities may "
    "be too sure, and it did not look for other classes. The class shares are only those of its "
    "predictions. If you know them roughly, give target_shares."
)
WITHOUT_SOURCE = " Without the source, it mends little of a table's drift. If you can, fit to both."


class Terms(NamedTuple):
    """What the reader calls things, and how they give an option."""

    rows: str = "images"
    old: str = "source-only"
    shares: str = "--target-shares"
    labels: str = "--target-labels"
    closed_set: str = "--closed-set"
    choosing: str = "`keras-vda label`"
    groups: str = "the report"
    most_novel: str = "the report"
    checking: str = "give --target-val"
    unchecked: str = "this backbone, recipe, image size or kind of source"


COMMAND = Terms()
ESTIMATOR = Terms(
    rows="rows",
    shares="target_shares",
    labels="target_labels",
    closed_set="closed_set=True",
    choosing="`choose_for_labelling`",
    groups="`transduction_`",
    most_novel="`decision_.most_novel`",
    checking="`score` the model on them",
    unchecked="these features",
)


def verdict_of(
    decision: Decision, before: Array, after: Array, names: Sequence[str], terms: Terms
) -> Config:
    """From both models' probabilities for the target, and no label but those that were given."""
    changed = float((before.argmax(axis=1) != after.argmax(axis=1)).mean())
    if decision.is_unadapted:
        detail = f"In cross-validation on its labels, {terms.old} was the better."
        return verdict("not adapted", f"The model answers as {terms.old} does.", detail)
    if decision.checked is not None:
        return by_cross_validation(decision.checked, changed, remedy(decision, terms))
    collapse, gain = collapse_in(after, decision.expected_shares, names), decision.least_gain
    because = ", and is sure enough" if gain > TELLING_DIFFERENCE else ", but is unsure"
    lack, advice = "There are no target labels", how_to_be_sure(terms)
    return without_labels(
        changed, collapse, max(gain, 0), f"{because} of those", terms.old, lack, advice
    )


def how_to_be_sure(terms: Terms) -> str:
    return f"To be sure, label a few dozen target {terms.rows} at random, and {terms.checking}."


def remedy(decision: Decision, terms: Terms) -> str:
    """For a model that is worse than the one that it started from."""
    shares = "give" if decision.stated_shares is None else "check your"
    again = (
        f"{shares} {terms.shares}, or give {'more ' * (decision.checked is not None)}{terms.labels}"
    )
    return again if terms.old == COMMAND.old else f"use {terms.old}, {again}"


def explanation(decision: Decision, class_names: Sequence[str], terms: Terms = COMMAND) -> str:
    parts = [_names(decision), _shares(decision, class_names, terms), _foreign(decision, terms)]
    return " ".join(sentence for part in [*parts, _trust(decision, terms)] for sentence in part)


def _names(decision: Decision) -> Iterator[str]:
    if "names" in decision.candidates:
        yield "The classes' names fit the source's images, so auto used them with its labels."
    elif decision.had_names:
        yield (
            "The classes' names say little about the source's images, so auto left them out. "
            "Plain English in --descriptions may do better."
        )


def _shares(decision: Decision, class_names: Sequence[str], terms: Terms) -> Iterator[str]:
    shares, common = decision.shares, int(decision.shares.argmax())
    name, (low, high) = with_unknown(class_names)[common], 100 * decision.share_intervals[:, common]
    is_told = decision.stated_shares is not None
    advice = f"{'Check your' if is_told else 'Give a rough'} {terms.shares}"
    if (other := decision.other_shares) is not None:
        yield (
            f"Without your {terms.shares}, it would take {100 * other.max():.0f} % of the target "
            f"for {class_names[int(other.argmax())]}. Its labels and its estimate rest on your "
            "shares, so check them."
        )
    if decision.is_cautious:
        yield (
            f"It cannot tell the target's class shares from the shift: {name} may be from "
            f"{low:.0f} to {high:.0f} % of it. So it stayed close to the model that was not "
            f"adapted. {advice}, or label twenty {terms.rows} with {terms.choosing}."
        )
        return
    names = list(compress(class_names, decision.present(len(class_names))))
    if decision.is_mostly_right and len(names) < len(class_names):
        yield (
            f"The target seems to hold {len(names)} of the {len(class_names)} classes "
            f"({abridged(names)})."
        )
    stands_out = shares[common] > max(1.5 / len(names or [name]), LARGE_SHARE)
    if decision.is_mostly_right and stands_out and name != UNKNOWN:
        yield (
            f"The commonest class seems to be {name}, at {100 * shares[common]:.0f} % "
            f"({100 * COVERAGE:.0f} % range: {low:.0f} to {high:.0f})."
        )
    before, most = decision.unadapted_shares, int(decision.unadapted_shares.argmax())
    if before[most] > shares[most] + LARGE_SHARE and decision.checked is None and not is_told:
        yield (
            f"Before adapting, {100 * before[most]:.0f} % of the target was taken for "
            f"{class_names[most]}, and now {100 * shares[most]:.0f} % is. If it really is that "
            f"common, adapting did harm. {advice} in that case."
        )


def _foreign(decision: Decision, terms: Terms) -> Iterator[str]:
    if decision.foreign.any():
        yield (
            f"About {100 * decision.foreign.mean():.0f} % of the target seems to be of no source "
            f"class, so the model also answers {UNKNOWN}. See those {terms.rows} in "
            f"{terms.groups}. If they do belong to your classes, train again with "
            f"{terms.closed_set}."
        )
        if decision.disputed is not None:
            yield f"It cannot tell for sure. The {terms.rows} that {terms.choosing} chooses would."
    elif decision.disputed is not None:
        yield (
            "It cannot tell whether the target holds other classes, and the model never answers "
            f"{UNKNOWN}. Look at the most novel {terms.rows} in {terms.most_novel}. If they are of "
            f"another class, label a few of them; if there is none, {terms.closed_set} says so."
        )
    elif not decision.closed_set:
        yield f"It found no sign of other classes, so the model never answers {UNKNOWN}."


def _trust(decision: Decision, terms: Terms) -> Iterator[str]:
    figures = decision.estimate, *decision.interval
    estimate, low, high = (round(round(100 * each, 1)) for each in figures)  # as the report does
    if decision.interval == (0, 1):
        yield (
            f"It cannot estimate its accuracy with {terms.unchecked}. The confidences "
            f"average {min(estimate, 99)} %, but were never checked."
        )
    else:
        yield (
            f"Estimated target accuracy: {min(estimate, 99)} % ({100 * COVERAGE:.0f} % range: "
            f"{low} to {high})."
        )
    if decision.estimate < POOR:
        yield "The features hardly tell the target's classes apart. Expect many errors."
