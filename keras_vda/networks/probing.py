"""Tells by a network's outputs what it ends in, where its graph does not show that.

It runs twice, with its last layer pushed up and then down. Logits leave 0–1, and probabilities
do not.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
from keras import ops

from keras_vda.common import Array, Tensor
from keras_vda.errors import InputError

PUSH = 8.0
ANY_LENGTH = 64  # for an axis that takes any
TOLERANCE = 0.02  # of a sum of probabilities in bfloat16


def probed_activation(
    forward: Callable[[Tensor], Tensor], network: keras.Model, rows: Tensor
) -> str | None:
    """`rows` are symbolic inputs of `forward`, which runs `network`."""

    def outputs(sign: int = 0, units: int = 0) -> Array:
        with keras.StatelessScope(initialize_variables=False):
            for weight in network.trainable_weights:
                if weight.shape[-1:] == (units,):
                    pushed = np.full(units, PUSH) if weight.name == "bias" else weight.value
                    weight.assign(sign * pushed)
            found = forward(keras.tree.map_structure(_made_up, rows))
            return ops.convert_to_numpy(ops.cast(found, "float32"))

    with ThreadPoolExecutor(1) as thread:  # which is outside any trace that the caller is in
        units = thread.submit(outputs).result().shape[1]
        up, down = thread.map(outputs, (1, -1), (units, units))
    values = np.r_[up, down]
    if units > 1 and _sum_to_one(values) and (values >= 0).all():
        return "softmax"
    if units > 1 and (values <= 0).all() and _sum_to_one(np.exp(values)):
        return "logsoftmax"
    if not (values.any() and ((values >= 0) & (values <= 1)).all()):
        return None
    if network.trainable_weights and (up == down).all():
        raise InputError(
            f"Cannot tell whether {network.name} returns logits or a sigmoid's probabilities. End "
            "it with a Keras Dense layer, with or without an activation."
        )
    return "sigmoid"


def _made_up(like: keras.KerasTensor) -> Tensor:
    """Ones, which are also a token of any vocabulary, and not its padding."""
    shape = (2, *(length or ANY_LENGTH for length in like.shape[1:]))
    return ops.convert_to_tensor(np.full(shape, "a" if like.dtype == "string" else 1), like.dtype)


def _sum_to_one(rows: Array) -> bool:
    return np.allclose(rows.sum(axis=1), 1, atol=TOLERANCE)
