"""Search spaces.

In a file or in Python, a space maps each setting to a list of choices, to one fixed value, to a
range such as `{"min": 0.1, "max": 10, "log": True}` (with `"step"` to make it discrete), or to
None, which takes the setting out of the search.
"""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Self, TypeAlias

from pydantic import StrictBool

from keras_vda_launcher.errors import InputError, check_choice
from keras_vda_launcher.fields import FrozenMapping, Group, Number, Positive

Choices: TypeAlias = tuple[bool | float | str, ...]


class Range(Group, frozen=True):
    min: Number
    max: Number
    log: StrictBool = False
    step: Positive | None = None  # a factor, if the range is logarithmic


class Space(FrozenMapping[Range | Choices]):
    """What to try for each setting. One without choices is left out of the search."""

    @classmethod
    def read(cls, entries: object) -> Self:
        if not isinstance(entries, Mapping):
            raise InputError(
                f"A search space maps settings to ranges or choices; got {entries!r:.80}."
            )
        return cls({name: _entry(name, entry) for name, entry in entries.items()})

    def stored(self) -> dict[str, object]:
        """As `search.json` holds it."""
        return {
            name: entry.as_json() if isinstance(entry, Range) else list(entry)
            for name, entry in self.items()
        }


def _entry(name: str, entry: Any) -> Range | Choices:
    if entry is None or (isinstance(entry, tuple) and not entry):
        return ()
    if isinstance(entry, Range):
        return entry
    if isinstance(entry, dict):
        return _range(name, entry)
    choices = entry if isinstance(entry, list | tuple) else [entry]
    kinds = {float if type(choice) is int else type(choice) for choice in choices}
    if len(kinds) != 1 or not kinds <= {float, str, bool}:
        raise InputError(f"The choices of {name} must be all numbers or all words: {entry}.")
    return tuple(dict.fromkeys(choices))


def _range(name: str, entry: dict[str, Any]) -> Range:
    for key in entry:
        check_choice(f"key in the range of {name}", key, Range.model_fields)
    are_numbers = all(isinstance(entry.get(bound), Real) for bound in ("min", "max"))
    if not (are_numbers and -math.inf < entry["min"] < entry["max"] < math.inf):
        raise InputError(f"The range of {name} needs a min and a larger max; got {entry}.")
    try:
        span = Range(**entry)
    except InputError as error:
        raise InputError(f"In the range of {name}, {error}") from None
    if span.log and span.min <= 0:
        raise InputError(f"The min of {name}'s logarithmic range must be above 0; got {span.min}.")
    if span.log and span.step and span.step <= 1:
        raise InputError(f"The step of {name}'s logarithmic range is a factor, so above 1.")
    return span
