"""Reads scikit-learn's and skada's ways of saying which rows are the target's."""

import warnings
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d

from keras_vda.auto.few_labels import Given
from keras_vda.common import MAX_ROWS, UNLABELLED, Array, sample_with
from keras_vda.data.labels.names import ENOUGH, MISSPELT, UNKNOWN, class_key
from keras_vda.data.labels.shares import class_shares_of
from keras_vda.errors import InputError, abridged
from keras_vda_launcher.shares import stated_shares

FEWEST = 10  # rows of a class that a sample of the source keeps


def target_rows(labels: Array, sample_domain: Any) -> Array:
    """A flag for each row. With `sample_domain`, the labels of the target's rows are not read."""
    if sample_domain is None:
        return _is_unlabelled(labels)
    domains = column_or_1d(sample_domain)
    check_consistent_length(labels, domains)
    if domains.dtype.kind not in "if":
        raise InputError(
            "sample_domain takes a number for each row: negative for a target, and otherwise for "
            f"a source; got {domains[0]!r}."
        )
    if (domains >= 0).all() and labels.dtype.kind in "OUS" and _is_unlabelled(labels).any():
        raise InputError("y marks target rows with -1, but sample_domain is negative for none.")
    return domains < 0


def _is_unlabelled(labels: Array) -> Array:
    """Beside text, NumPy makes text of -1."""
    if labels.dtype.kind in "OUS":
        return np.isin(labels.astype(str), ["-1", "-1.0"])
    return labels == UNLABELLED


def as_labels(values: Any) -> Array:
    """Numbers, or else objects, which unlike NumPy's text can take a longer name beside them."""
    labels = np.array(list(values))
    return labels.astype(object) if labels.dtype.kind in "US" else labels


def unknown_among(classes: Array) -> Any:
    return UNKNOWN if classes.dtype == object else UNLABELLED


class Answers(NamedTuple):
    """All that a model may answer, and what the user has said of the target.

    Attributes:
        labels: The source's classes, those that only the given labels have, and unknown.
        given: With its rows among the target's.
        stated_shares: For the source's classes.
        closed_set: Also if the source teaches unknown as a class.
    """

    labels: Array
    given: Given | None
    stated_shares: Array | None
    closed_set: bool

    @classmethod
    def of(
        cls, classes: Array, is_target: Array, target_labels: Any, shares: Any, closed_set: bool
    ) -> "Answers":
        unknown, by_row = unknown_among(classes), _by_row(target_labels, is_target)
        closed_set, known = closed_set or unknown in classes, classes.tolist()
        meant = {"-1": unknown, UNKNOWN: unknown} | {class_key(str(y)): y for y in known}
        by_row = {
            row: y if y in known else meant.get(class_key(str(y)), y) for row, y in by_row.items()
        }
        if closed_set and unknown not in known:
            by_row = {row: label for row, label in by_row.items() if label != unknown}
        new = {*by_row.values()} - {*known, unknown}
        if odd := [label for label in new if isinstance(label, str) != (classes.dtype == object)]:
            raise InputError(
                f"target_labels has {odd[0]!r}, but the classes are {abridged(known)}."
            )
        for name in (label for label in new if isinstance(label, str)):
            _doubt(name, known, [*by_row.values()].count(name))
        answers = [*known, *sorted(new), unknown]
        given = None
        if by_row:
            rows = np.cumsum(is_target)[sorted(by_row)] - 1
            places = np.array([answers.index(by_row[row]) for row in sorted(by_row)])
            given = Given(rows, places, len(answers) - 1)
        stated = _stated(shares, answers[:-1])
        stated = None if stated is None else stated[: len(known)]
        return cls(np.array(answers, object), given, stated, closed_set)


def _doubt(name: str, classes: list[str], count: int) -> None:
    """A class that even one slip adds can claim much of the target."""
    doubt = f"target_labels has {name!r}, which is none of the classes {abridged(classes)}."
    if count < ENOUGH and (not name.strip() or get_close_matches(name, classes, cutoff=MISSPELT)):
        raise InputError(f"{doubt} Correct it, or give {ENOUGH} rows of it to add a class.")
    if count < ENOUGH:
        warnings.warn(f"{doubt} It adds a class, which should have {ENOUGH} rows.", stacklevel=5)


def _by_row(target_labels: Any, is_target: Array) -> dict[int, Any]:
    if target_labels is None:
        return {}
    is_short_series = hasattr(target_labels, "keys") and len(target_labels) < len(is_target)
    if isinstance(target_labels, Mapping) or is_short_series:
        by_row = dict(target_labels)
    else:
        labels = column_or_1d(target_labels)
        check_consistent_length(labels, is_target)
        rows = np.flatnonzero(~_is_unlabelled(labels))
        by_row = dict(zip(rows.tolist(), labels[rows].tolist(), strict=True))
    if others := by_row.keys() - set(np.flatnonzero(is_target).tolist()):
        raise InputError(
            f"target_labels names rows that are not the target's: {abridged(others)}. Rows count "
            "from 0 in the X that is fitted."
        )
    if missing := [row for row, label in by_row.items() if label is None or label != label]:
        raise InputError(f"target_labels has no label for the rows {abridged(missing)}.")
    return by_row


def _stated(shares: Any, classes: list[Any]) -> Array | None:
    try:
        entries = [] if shares is None else stated_shares(shares)
        return class_shares_of(entries, list(map(str, classes)))
    except InputError as error:
        raise InputError(str(error).replace("--target-shares", "target_shares")) from None


def source_sample(labels: Array, limit: int = MAX_ROWS) -> Array:
    """The rows to learn from, with every class among them."""
    firsts = [np.flatnonzero(labels == each)[:FEWEST] for each in np.unique(labels)]
    return sample_with(np.concatenate(firsts), len(labels), limit)
