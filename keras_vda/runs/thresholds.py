"""Decides by a threshold on a class's probability, and finds one that reaches a recall."""

import math
from collections.abc import Mapping, Sequence
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc

from keras_vda.common import Array, Config, Tensor
from keras_vda.data.labels.names import class_key
from keras_vda.errors import InputError, abridged
from keras_vda.reporting.metrics import wilson_interval
from keras_vda_launcher.shares import entries_of, shares_in

CONFIDENCE = 0.8
NOT = "not "


class Rule(NamedTuple):
    """A value for one class, or with `is_negated` for all the others together."""

    name: str
    place: int
    is_negated: bool
    value: float

    def members(self, count: int) -> Array:
        """A flag for each of so many classes."""
        return (np.arange(count) == self.place) != self.is_negated


def rules_in(given: Any, class_names: Sequence[str], flag: str) -> list[Rule]:
    """From `CLASS=VALUE` entries, or a mapping."""
    places, rules = {class_key(name): i for i, name in enumerate(class_names)}, list[Rule]()
    for name, value in shares_in(entries_of(given or []), flag):
        is_negated = class_key(name) not in places and class_key(name).startswith(NOT)
        place = places.get(class_key(name[len(NOT) * is_negated :]))
        if place is None:
            raise InputError(
                f"{flag} names {name!r:.60}, which is no class. The classes are "
                f"{abridged(class_names, 10)}."
            )
        if place in [rule.place for rule in rules]:
            raise InputError(f"{flag} names {class_names[place]} twice.")
        if not 0 < value < 1:
            raise InputError(f"{flag} must be above 0 and below 100 %; got {value:.0%} for {name}.")
        rules.append(Rule(NOT * is_negated + class_names[place], place, is_negated, value))
    return rules


def decided(probabilities: Tensor, rules: Sequence[Rule], ops: Any = np) -> Tensor:
    """Scores that add up to 1, the highest of which is the decision. `ops` may be `keras.ops`.

    A class with a rule is the answer just where it passes its threshold. Of several that do, that
    which passes by the largest factor is.

    >>> decided(np.array([[0.8, 0.2], [0.9, 0.1]]), [Rule("defect", 1, False, 0.12)]).argmax(1)
    array([1, 0])
    """
    count = probabilities.shape[-1]
    one_hot = np.eye(count, dtype="float32")
    free = probabilities * (1 - one_hot[[rule.place for rule in rules]].sum(axis=0))
    scores = free / ops.maximum(ops.max(free, axis=1, keepdims=True), 1e-30)
    for rule in rules:
        own = probabilities * rule.members(count).astype("float32")
        ratio = ops.maximum(ops.sum(own, axis=1, keepdims=True), 1e-12) / rule.value
        scores = scores + (1 / ratio if rule.is_negated else ratio) * one_hot[rule.place]
    return scores / ops.sum(scores, axis=1, keepdims=True)


def threshold_for(rule: Rule, labels: Array, probabilities: Array) -> Config:
    """The highest that reaches the recall `rule.value` with 80 % confidence, on images like these.

    That is a tolerance bound: it lies just below one of the lowest scores of the class's images,
    whatever their distribution. Figures are in percent.
    """
    is_own = (labels == rule.place) != rule.is_negated
    if is_own.all() or not is_own.any():
        raise InputError(
            f"--recall needs labelled images that are {rule.name}, and some others. Draw them with "
            "`keras-vda label RUN --random`."
        )
    scores = probabilities[:, rule.members(probabilities.shape[1])].sum(axis=1, dtype="float64")
    own = np.sort(scores[is_own])
    needed = math.ceil(math.log(1 - CONFIDENCE) / math.log(rule.value))
    figures = {"wanted": 100 * rule.value, "images": len(own), "needed": needed, "threshold": None}
    if not (
        rank := int((bdtrc(np.arange(len(own)), len(own), 1 - rule.value) >= CONFIDENCE).sum())
    ):
        return figures
    # Clear of that score, so that another runtime's rounding decides alike.
    odds = max(own[rank - 1], 1e-11) / max(1 - own[rank - 1], 1e-5) * 0.99
    digits = 3 + max(0, math.ceil(math.log10(odds)))
    threshold = float(Context(digits, ROUND_FLOOR).create_decimal(odds / (1 + odds)))
    alarms = scores[~is_own] > threshold
    return figures | {
        "threshold": threshold,
        "recall": round(100 * float((own > threshold).mean()), 4),
        "false_alarm_rate": round(100 * float(alarms.mean()), 4),
        "false_alarm_interval": wilson_interval(int(alarms.sum()), len(alarms)),
    }


Rules = str | Sequence[str] | Mapping[str, float] | None  # as the user gives them
