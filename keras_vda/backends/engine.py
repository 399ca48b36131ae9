"""The devices of a run, and the few things that it asks of the backend across them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import keras

from keras_vda.common import Array
from keras_vda.errors import InputError

ONE_FOR_EACH_DEVICE = (
    "On torch each device needs a process of its own, which vda.train cannot start or join. Use "
    "`keras-vda train`, or the jax or the tensorflow backend."
)


class Engine(Protocol):
    """
    Attributes:
        devices: How many there are, in all processes.
        local_devices: How many of them this process drives.
        process: This one's place, from 0.
        kind: Such as `"GPU"`.
    """

    devices: int
    local_devices: int
    process: int
    kind: str

    def creating(self) -> AbstractContextManager[Any]:
        """A model made within has a copy on every device."""

    def fitting(self) -> AbstractContextManager[Any]:
        """For such a model's `fit`."""

    def summed(self, numbers: Array) -> Array:
        """The sum of every process's 32-bit integers."""

    def predictor(self, model: keras.Model) -> Callable[[Array], Array]:
        """From this process's rows to the outputs for all processes' rows, in order."""


def first_devices(count: int | None, found: list[str], kind: str) -> list[str]:
    if count and count > len(found):
        advice = " A CPU is divided only before the backend's first computation." * (kind == "CPU")
        raise InputError(
            f"{count} devices were asked for, but {keras.backend.backend()} has {len(found)} "
            f"({kind}).{advice}"
        )
    return found[:count]
