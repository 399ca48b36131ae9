"""A stage's whole state in one file: weights, optimiser, step, random state and history.

The position in the data needs no saving, because a batch is a function of the seed and the step.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_vda.common import Array, Config
from keras_vda.errors import InputError
from keras_vda.files import replacing
from keras_vda.methods import Method


class DivergedError(InputError):
    def __init__(self, stage: str, step: int) -> None:
        super().__init__(
            f"The loss of the {stage} stage is not finite at step {step}. The last good checkpoint "
            "is intact. Try a lower --learning-rate, with a new --out or with --overwrite."
        )


def save_checkpoint(file: Path, model: Method, history: list[Config]) -> None:
    values = read_state(model)
    if not all(np.isfinite(value).all() for value in values):
        raise DivergedError(file.stem, int(model.step.numpy()))
    with replacing(file) as scratch:
        np.savez(scratch, *values, history=json.dumps(history))


def load_checkpoint(file: Path, model: Method) -> list[Config]:
    """Restore a built and compiled model, and return the history so far."""
    with _opened(file) as saved:
        variables = _state(model)
        if len(saved.files) != len(variables) + 1:
            raise ValueError("it belongs to another network")
        for i, variable in enumerate(variables):
            variable.assign(saved[f"arr_{i}"])
    return read_history(file)


def read_history(file: Path) -> list[Config]:
    with _opened(file) as saved:
        return json.loads(saved["history"].item())


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        with np.load(file) as saved:
            yield saved
    except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read the checkpoint {file}: {error}. Delete it to train that stage again."
        ) from error


def read_state(model: Method) -> list[Array]:
    return [np.asarray(variable.numpy()) for variable in _state(model)]


def write_state(model: Method, values: list[Array]) -> None:
    for variable, value in zip(_state(model), values, strict=True):
        variable.assign(value)


def _state(model: Method) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.variables]
