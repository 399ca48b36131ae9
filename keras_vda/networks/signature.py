"""Brings data to the inputs that a network declares."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Tensor
from keras_vda.errors import InputError

Shape = tuple[int | None, ...]


def declared_inputs(network: keras.Model) -> list[keras.KerasTensor]:
    """A subclassed model declares none, nor does a Sequential one before it is built."""
    return getattr(network, "inputs", None) or []


def symbolic_rows(network: keras.Model, shape: Any) -> Tensor:
    """Two rows like a batch of that shape. Refuses a shape that the network cannot take."""
    rows = keras.tree.map_shape_structure(lambda s: keras.KerasTensor((2, *s[1:])), shape)
    if not declared_inputs(network):
        return rows

    def typed(row: keras.KerasTensor, like: keras.KerasTensor) -> keras.KerasTensor:
        found = _with_channels(row, like.shape).shape
        if len(found) != len(like.shape) or any(
            None not in (a, b) and a != b for a, b in zip(found[1:], like.shape[1:], strict=True)
        ):
            raise InputError(
                f"The network takes samples of the shape {like.shape[1:]}, and the data's have "
                f"{row.shape[1:]}. Resize them, or move their channels, to match."
            )
        return keras.KerasTensor(row.shape, like.dtype)

    return _map_with_declared(typed, network, rows)


def conformed(network: keras.Model, inputs: Tensor) -> Tensor:
    """The inputs with the declared dtypes and channels."""

    def conform(x: Tensor, like: keras.KerasTensor) -> Tensor:
        if keras.backend.standardize_dtype(x.dtype) != like.dtype:
            x = ops.cast(x, like.dtype)
        return _with_channels(x, like.shape)

    return _map_with_declared(conform, network, inputs) if declared_inputs(network) else inputs


def _with_channels(x: Tensor, shape: Shape) -> Tensor:
    """As in Keras, a last axis of length 1 is optional. Grey images also stand for RGB ones."""
    takes_rgb = len(shape) == 4 and shape[-1] == 3
    if len(x.shape) == len(shape) - 1 and (shape[-1] == 1 or takes_rgb):
        x = ops.expand_dims(x, -1)
    elif len(x.shape) == len(shape) + 1 and x.shape[-1] == 1:
        x = ops.squeeze(x, -1)
    return ops.repeat(x, 3, axis=-1) if takes_rgb and tuple(x.shape)[3:] == (1,) else x


def _map_with_declared(function: Any, network: keras.Model, inputs: Tensor) -> Tensor:
    """`function(input, its declaration)`, in the structure that the network takes."""
    declared = declared_inputs(network)
    structure = declared[0] if isinstance(network, keras.Sequential) else network.input
    names = sorted(structure) if isinstance(structure, dict) else [x.name for x in declared]
    given = keras.tree.flatten(inputs)
    if isinstance(inputs, dict) and len(names) == len(declared):
        if missing := [name for name in names if name not in inputs]:
            raise InputError(
                f"The network has the inputs {names}, and the data lacks {missing}. Use those "
                f"names in place of {list(inputs)}."
            )
        given = keras.tree.flatten([inputs[name] for name in names])
    elif isinstance(structure, dict) and not isinstance(inputs, dict) and list(structure) != names:
        raise InputError(f"The network takes its inputs by name: give a dict of {list(structure)}.")
    if len(given) != len(declared):
        raise InputError(
            f"The network has {len(declared)} inputs, and the data {len(given)}. Give several as "
            "a list or a dict of arrays."
        )
    return keras.tree.pack_sequence_as(structure, list(map(function, given, declared)))
