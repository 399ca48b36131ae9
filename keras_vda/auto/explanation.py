"""What `auto` concluded, in plain words."""

from collections.abc import Iterator, Sequence
from itertools import compress

from keras_vda.auto.confidence import COVERAGE
from keras_vda.auto.decision import POOR, Decision
from keras_vda.data.names import UNKNOWN, with_unknown
from keras_vda.errors import abridged

LARGE_SHARE = 0.25  # of the target; a smaller class or change is not worth a sentence


def explanation(decision: Decision, class_names: Sequence[str]) -> str:
    parts = _names(decision), _shares(decision, class_names), _foreign(decision), _trust(decision)
    return " ".join(sentence for part in parts for sentence in part)


def _names(decision: Decision) -> Iterator[str]:
    if "names" in decision.candidates:
        yield "The classes' names fit the source's images, so auto used them with its labels."
    elif decision.had_names:
        yield (
            "The classes' names say little about the source's images, so auto left them out. "
            "Plain English in --descriptions may do better."
        )


def _shares(decision: Decision, class_names: Sequence[str]) -> Iterator[str]:
    shares, common = decision.shares, int(decision.shares.argmax())
    name, (low, high) = with_unknown(class_names)[common], 100 * decision.share_intervals[:, common]
    remedy = "Check your --target-shares" if decision.has_shares else "Give a rough --target-shares"
    if decision.is_cautious:
        yield (
            f"It cannot tell the target's class shares from the shift: {name} may be from "
            f"{low:.0f} to {high:.0f} % of it. So it stayed close to the model that was not "
            f"adapted. {remedy}, or label twenty images with `keras-vda label`."
        )
        return
    names = list(compress(class_names, decision.present(len(class_names))))
    if len(names) < len(class_names):
        yield (
            f"The target seems to hold {len(names)} of the {len(class_names)} classes "
            f"({abridged(names)})."
        )
    if shares[common] > max(1.5 / len(names or [name]), LARGE_SHARE) and name != UNKNOWN:
        yield (
            f"The commonest class seems to be {name}, at {100 * shares[common]:.0f} % "
            f"({100 * COVERAGE:.0f} % range: {low:.0f} to {high:.0f})."
        )
    before, most = decision.unadapted_shares, int(decision.unadapted_shares.argmax())
    if before[most] > shares[most] + LARGE_SHARE and decision.checked is None:
        yield (
            f"Before adapting, {100 * before[most]:.0f} % of the target was taken for "
            f"{class_names[most]}, and now {100 * shares[most]:.0f} % is. If the first is nearer "
            f"the truth, adapting did harm. {remedy} in that case."
        )


def _foreign(decision: Decision) -> Iterator[str]:
    if decision.foreign.any():
        yield (
            f"About {100 * decision.foreign.mean():.0f} % of the target seems to be of no source "
            f"class, so the model also answers {UNKNOWN}. The report shows those images. If "
            "they do belong to your classes, train again with --closed-set."
        )
        if decision.disputed is not None:
            yield "It cannot tell for sure. The images that `keras-vda label` chooses would."
    elif decision.disputed is not None:
        yield (
            "It cannot tell whether the target holds other classes, and the model never answers "
            f"{UNKNOWN}. Look at the most novel images in the report. If they are of another "
            "class, label a few of them; if there is none, --closed-set says so."
        )
    elif not decision.closed_set:
        yield f"It found no sign of other classes, so the model never answers {UNKNOWN}."


def _trust(decision: Decision) -> Iterator[str]:
    estimate, low, high = (round(100 * each) for each in (decision.estimate, *decision.interval))
    if decision.interval == (0, 1):
        yield (
            "The accuracy cannot be estimated with this backbone, recipe, image size or kind "
            f"of source. The confidences average {min(estimate, 99)} %, but were never checked."
        )
    else:
        yield (
            f"Estimated target accuracy: {min(estimate, 99)} % ({100 * COVERAGE:.0f} % range: "
            f"{low} to {high})."
        )
    if decision.estimate < POOR:
        yield "The features hardly tell the target's classes apart. Expect many errors."
