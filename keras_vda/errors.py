"""Checks that raise an `InputError`, which the launcher defines because it needs it first."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

from keras_vda_launcher.errors import InputError as InputError
from keras_vda_launcher.errors import check_choice as check_choice

NOT_IMAGES = "For a table of other things than images, use vda.AutoClassifier in Python."


def check_number(name: str, value: object, low: float = 0.0, high: float = math.inf) -> None:
    if not (_is_finite(value) and low <= value <= high):  # type: ignore[operator]
        span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be a number {span}; got {value!r}.")


def check_positive(name: str, value: object) -> None:
    if not (_is_finite(value) and value > 0):  # type: ignore[operator]
        raise InputError(f"{name} must be a number above 0; got {value!r}.")


def check_count(name: str, value: object, low: int = 1) -> None:
    if not (_is_finite(value) and isinstance(value, Integral) and int(value) >= low):
        raise InputError(f"{name} must be a whole number of {low} or more; got {value!r}.")


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false; got {value!r}.")


def abridged(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
