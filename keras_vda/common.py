"""Names that every part of the package shares."""

from typing import Any, TypeAlias, TypeVar

import keras
import numpy.typing as npt

Tensor: TypeAlias = Any  # a tensor of the current backend, or a nest of them
Array: TypeAlias = npt.NDArray[Any]
Config: TypeAlias = dict[str, Any]

T = TypeVar("T")


def serializable(definition: T) -> T:
    """Let `keras.saving.load_model` find a class or function once `keras_vda` is imported."""
    return keras.saving.register_keras_serializable("keras_vda")(definition)
