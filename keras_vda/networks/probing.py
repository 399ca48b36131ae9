"""Tells by a network's outputs what it ends in, where its graph does not show that."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
from keras import ops

from keras_vda.common import Array, Tensor
from keras_vda.errors import InputError

TRIALS = 16  # each finds a logit outside 0–1 at least every other time
ANY_LENGTH = 64  # for an axis that takes any
TOLERANCE = 0.02  # of a sum of probabilities in bfloat16


def probed_activation(
    forward: Callable[[Tensor], Tensor], network: keras.Model, rows: Tensor
) -> str | None:
    """The activation to whose range `forward` keeps, whatever the signs of `network`'s weights.

    Args:
        rows: Symbolic inputs of `forward`.
    """
    # Another thread is outside any trace that the caller is in.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_activation, forward, network, rows).result()


def _activation(
    forward: Callable[[Tensor], Tensor], network: keras.Model, rows: Tensor
) -> str | None:
    rng, found = np.random.default_rng(0), []
    for _ in range(TRIALS):
        with keras.StatelessScope(initialize_variables=False):
            for weight in network.trainable_weights:
                weight.assign(_scrambled(weight, rng))
            outputs = forward(keras.tree.map_structure(_made_up, rows))
            found.append(ops.convert_to_numpy(ops.cast(outputs, "float32")))
        values = np.concatenate(found)
        values = values[np.isfinite(values).all(axis=1)]
        is_bounded = ((values >= 0) & (values <= 1)).all()
        is_logarithm = (values <= 0).all() and _sum_to_one(np.exp(values))
        if not (is_bounded or is_logarithm):
            return None
    if not values.any():
        return None
    if values.shape[1] > 1 and (is_logarithm or _sum_to_one(values)):
        return "logsoftmax" if is_logarithm else "softmax"
    if network.trainable_weights and (values == values[0]).all():
        raise InputError(
            f"Cannot tell whether {network.name} returns logits or a sigmoid's probabilities. End "
            "it with a Keras Dense layer, with or without an activation."
        )
    return "sigmoid"


def _made_up(like: keras.KerasTensor) -> Tensor:
    """Ones, which are also a token of any vocabulary, and not its padding."""
    shape = (2, *(length or ANY_LENGTH for length in like.shape[1:]))
    return ops.convert_to_tensor(np.full(shape, "a" if like.dtype == "string" else 1), like.dtype)


def _scrambled(weight: keras.Variable, rng: np.random.Generator) -> Array:
    """Other signs cannot make a deep network overflow, as larger weights would."""
    if weight.name == "bias":
        return rng.normal(0, 3, weight.shape)
    return ops.convert_to_numpy(weight.value) * (
        2 * rng.integers(2, size=weight.shape, dtype="int8") - 1
    )


def _sum_to_one(rows: Array) -> bool:
    return np.allclose(rows.sum(axis=1), 1, atol=TOLERANCE)
