"""Reads what the user says of the target's class shares."""

from collections.abc import Iterable, Mapping
from typing import Any

from keras_vda_launcher.errors import InputError

EVEN = "even"
ROUNDING = 0.005  # by which the shares may add up to more than 1


def stated_shares(given: Any) -> list[str]:
    """`[EVEN]`, or `CLASS=FRACTION` for each class: the form in which they are stored.

    >>> stated_shares({"intact": 0.95}), stated_shares(["intact = 95 %"]), stated_shares("Even")
    (['intact=0.95'], ['intact=0.95'], ['even'])
    """
    entries = entries_of(given)
    if {each.strip().lower() for each in entries} == {EVEN}:
        return [EVEN]
    pairs = sorted(shares_in(entries))
    if (total := sum(share for _, share in pairs)) > 1 + ROUNDING:
        raise InputError(f"The --target-shares add up to {100 * total:.4g} %, which is over 100 %.")
    return [f"{name}={share:.6g}" for name, share in pairs]


def entries_of(given: Any) -> list[str]:
    if isinstance(given, Mapping):
        given = [f"{name}={share}" for name, share in given.items()]
    return list(map(str, given if isinstance(given, list | tuple) else [given]))


def shares_in(entries: Iterable[str], flag: str = "--target-shares") -> list[tuple[str, float]]:
    return [(entry.rpartition("=")[0].strip(), _fraction(entry, flag)) for entry in entries]


def _fraction(entry: str, flag: str) -> float:
    name, _, text = (part.strip() for part in entry.rpartition("="))
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        name = ""
    if not name:
        even = f", or just the word {EVEN} with no other" * (flag == "--target-shares")
        raise InputError(
            f"{flag} takes a class and a number, such as intact=95% or intact=0.95{even}; got "
            f"{entry!r:.80}."
        )
    if not 0 <= share <= 1:
        raise InputError(
            f"{flag} must be from 0% to 100% with its % sign, or from 0 to 1; got {entry!r:.80}."
        )
    return share
