"""Trains a network's batch norm with the backend's fused kernel.

Keras's layer is a chain of elementwise operations. Unless a compiler joins them, as JAX's does,
each reads and writes the whole activation and keeps it for the gradient.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

import keras
from keras import ops
from keras.layers import BatchNormalization

from keras_vda.backends.layers import known_layers, layers_of_kind, replaced_call
from keras_vda.common import Tensor

# From inputs, scale, offset and epsilon to the outputs, the mean and the unbiased variance. None if
# a channel may have only one value.
Kernel = Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, ...] | None]


def batch_norms(network: keras.Layer) -> Iterator[keras.Layer]:
    return layers_of_kind(network, BatchNormalization)


def fused_batch_norm(network: keras.Layer, kernel: Kernel) -> AbstractContextManager[None]:
    plain = list(filter(is_plain, known_layers(network, BatchNormalization)))
    return replaced_call(plain, partial(_fused_call, kernel))


def is_plain(layer: keras.Layer) -> bool:
    own_call = type(layer) is not BatchNormalization or "call" in vars(layer)
    if own_call or not layer.built or layer.synchronized or layer.renorm:
        return False
    return layer.scale and layer.center and layer.variable_dtype == "float32"


def _fused_call(
    kernel: Kernel,
    layer: keras.Layer,
    inputs: Tensor,
    training: bool | None = None,
    mask: Tensor = None,
) -> Tensor:
    found, are_maps = None, len(inputs.shape) == 4 and layer.axis in (-1, 3)
    if are_maps and training and layer.trainable and mask is None:
        scale, offset = ops.convert_to_tensor(layer.gamma), ops.convert_to_tensor(layer.beta)
        found = kernel(inputs, scale, offset, layer.epsilon)
    if found is None:
        return BatchNormalization.call(layer, inputs, training, mask)
    outputs, mean, unbiased = found
    count = ops.cast(math.prod(ops.shape(inputs)[:3]), "float32")
    variance = unbiased * ((count - 1) / count)  # as Keras averages it
    for average, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        average.assign(average.value * layer.momentum + value * (1 - layer.momentum))
    return outputs
