"""Search spaces, as data.

A space maps each setting to a list of choices, to one fixed value, to a range such as
`{"min": 0.1, "max": 10, "log": True}` (with `"step"` to make it discrete), or to None, which takes
the setting out of the search.
"""

from numbers import Real
from typing import Any

import keras_tuner
import numpy as np

from keras_vda.common import Config
from keras_vda.errors import InputError, check_choice, check_positive, check_switch

RANGE_KEYS = ("min", "max", "log", "step")
RATE_SPAN = 4  # learning rates are searched this many times above and below the default
GRID_POINTS = 3  # on a range without a step


def overlaid(declared: Config, given: Config | None) -> Config:
    """The `declared` space with the entries of `given` in place of its own."""
    if not isinstance(given, dict | None):
        raise InputError(f"A search space maps settings to ranges or choices; got {given!r:.80}.")
    space = {k: _checked(k, v) for k, v in (declared | (given or {})).items() if v is not None}
    if not any(len(grid_values(entry)) > 1 for entry in space.values()):
        raise InputError("The search space leaves nothing to choose.")
    return space


def rate_range(default: float) -> Config:
    low, high = (float(f"{default * factor:.6g}") for factor in (1 / RATE_SPAN, RATE_SPAN))
    return {"min": low, "max": high, "log": True}


def declare(hp: keras_tuner.HyperParameters, space: Config, defaults: Config) -> Config:
    """Register the space with `hp`, and return this trial's settings."""
    return {name: _declare(hp, name, entry, defaults.get(name)) for name, entry in space.items()}


def grid_values(entry: Any) -> list[Any]:
    """What a grid tries: the choices, the steps of a range, or its ends and its middle."""
    if isinstance(entry, list):
        return entry
    if "step" in entry:
        values = list(keras_tuner.engine.hyperparameters.Float("_", *_bounds(entry)).values)
    else:
        spaced = np.geomspace if entry.get("log") else np.linspace
        values = spaced(entry["min"], entry["max"], GRID_POINTS).tolist()
    return [float(f"{value:.6g}") for value in values]


def _declare(hp: keras_tuner.HyperParameters, name: str, entry: Any, default: Any) -> Any:
    is_whole = name.endswith(("steps", "_size", "_width", "_interval"))
    if isinstance(entry, list):
        # KerasTuner wants choices of one type.
        choices = [float(v) for v in entry] if any(type(v) is float for v in entry) else entry
        if len(choices) == 1:
            value = hp.Fixed(name, choices[0])
        else:
            own = next((choice for choice in choices if choice == default), None)
            value = hp.Choice(name, choices, default=own)
        if isinstance(choices[0], bool):
            return bool(value)
        return int(value) if is_whole and isinstance(value, float) and value.is_integer() else value
    inside = isinstance(default, Real) and entry["min"] <= default <= entry["max"]
    value = hp.Float(name, *_bounds(entry), default=float(default) if inside else None)
    # Rounded, so that the settings are readable and survive any file format.
    return round(value) if is_whole else float(f"{value:.4g}")


def _bounds(entry: Config) -> tuple[float, float, float | None, str]:
    return entry["min"], entry["max"], entry.get("step"), "log" if entry.get("log") else "linear"


def _checked(name: str, entry: Any) -> Any:
    if not isinstance(entry, dict):
        choices = list(entry) if isinstance(entry, list | tuple) else [entry]
        kinds = {float if type(choice) is int else type(choice) for choice in choices}
        if len(kinds) != 1 or not kinds <= {float, str, bool}:
            raise InputError(f"The choices of {name} must be all numbers or all words: {entry}.")
        return list(dict.fromkeys(choices))
    for key in entry:
        check_choice(f"key in the range of {name}", key, RANGE_KEYS)
    low, high = entry.get("min"), entry.get("max")
    are_numbers = all(isinstance(bound, Real) for bound in (low, high))
    if not (are_numbers and -np.inf < entry["min"] < entry["max"] < np.inf):
        raise InputError(f"The range of {name} needs a min and a larger max; got {entry}.")
    check_switch(f"log of {name}", entry.get("log", False))
    if entry.get("log"):
        check_positive(f"The min of {name}'s logarithmic range", low)
    if "step" in entry:
        check_positive(f"The step of {name}", entry["step"])
        if entry.get("log") and entry["step"] <= 1:
            raise InputError(f"The step of {name}'s logarithmic range is a factor, so above 1.")
    return entry
