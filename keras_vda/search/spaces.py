"""A method's search space, and how KerasTuner draws from it."""

from collections.abc import Callable
from numbers import Real

import keras_tuner
import numpy as np

from keras_vda.errors import InputError, check_choice
from keras_vda.methods.registry import search_space
from keras_vda_launcher.fields import Value
from keras_vda_launcher.settings import StageSettings
from keras_vda_launcher.spaces import Choices, Range, Space

RATE_SPAN = 4  # learning rates are searched this many times above and below the default
GRID_POINTS = 3  # on a range without a step


def method_space(method: str, rate: float, given: Space, names: list[str]) -> Space:
    """The method's space and a range around `rate`, under the `given` entries for any `names`."""
    low, high = (float(f"{rate * factor:.6g}") for factor in (1 / RATE_SPAN, RATE_SPAN))
    entries = search_space(method) | {"learning_rate": Range(min=low, max=high, log=True)} | given
    space = Space({name: entry for name, entry in entries.items() if entry})
    if not any(len(grid_values(entry)) > 1 for entry in space.values()):
        raise InputError("The search space leaves nothing to choose.")
    for name in space:
        check_choice(f"{method} setting to search", name, names)
    return space


def check_space(space: Space, build: Callable[[StageSettings], object]) -> None:
    """Let `build` refuse a bad value now, rather than in the middle of a search."""
    for name, entry in space.items():
        for value in (entry.min, entry.max) if isinstance(entry, Range) else entry:
            build(declare(keras_tuner.HyperParameters(), Space({name: (value,)}), StageSettings()))


def declare(
    hp: keras_tuner.HyperParameters, space: Space, defaults: StageSettings
) -> StageSettings:
    """Register the space with `hp`, and return this trial's settings."""
    usual = defaults.as_json()
    drawn = {name: _declare(hp, name, entry, usual.get(name)) for name, entry in space.items()}
    return StageSettings.of(**drawn)


def grid_values(entry: Range | Choices) -> Choices:
    """What a grid tries: the choices, the steps of a range, or its ends and its middle."""
    if not isinstance(entry, Range):
        return entry
    if entry.step:
        values = list(keras_tuner.engine.hyperparameters.Float("_", *_bounds(entry)).values)
    else:
        spaced = np.geomspace if entry.log else np.linspace
        values = spaced(entry.min, entry.max, GRID_POINTS).tolist()
    return tuple(float(f"{value:.6g}") for value in values)


def _declare(
    hp: keras_tuner.HyperParameters, name: str, entry: Range | Choices, default: Value
) -> Value:
    is_whole = name.endswith(("steps", "_size", "_width", "_interval"))
    if not isinstance(entry, Range):
        # KerasTuner wants choices of one type.
        choices = [float(v) for v in entry] if any(type(v) is float for v in entry) else [*entry]
        if len(choices) == 1:
            value = hp.Fixed(name, choices[0])
        else:
            own = next((choice for choice in choices if choice == default), None)
            value = hp.Choice(name, choices, default=own)
        if isinstance(choices[0], bool):
            return bool(value)
        return int(value) if is_whole and isinstance(value, float) and value.is_integer() else value
    start = float(default) if isinstance(default, Real) else np.nan
    inside = entry.min <= start <= entry.max
    value = hp.Float(name, *_bounds(entry), default=start if inside else None)
    # Rounded, so that the settings are readable and survive any file format.
    return round(value) if is_whole else float(f"{value:.4g}")


def _bounds(entry: Range) -> tuple[float, float, float | None, str]:
    # KerasTuner counts the steps by rounding down, and (0.3 − 0.1) / 0.1 is just below 2.
    end = entry.max + 1e-9 * (entry.max - entry.min) * bool(entry.step)
    return entry.min, end, entry.step, "log" if entry.log else "linear"
