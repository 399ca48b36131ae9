"""Trains 1 × 1 convolutions as matrix products, whose gradient XLA computes far faster on a CPU.

Larger kernels gain nothing as a product for each of their places, and small networks lose.
"""

from contextlib import AbstractContextManager

import keras
from keras import ops
from keras.layers import Conv2D

from keras_vda.backends.layers import known_layers, replaced_call
from keras_vda.common import Tensor


def fast_convolutions(network: keras.Layer) -> AbstractContextManager[None]:
    return replaced_call(list(filter(_is_product, known_layers(network, Conv2D))), _call)


def _is_product(layer: keras.Layer) -> bool:
    if type(layer) is not Conv2D or "call" in vars(layer) or layer.compute_dtype != "float32":
        return False
    return (layer.kernel_size, layer.groups, layer.data_format) == ((1, 1), 1, "channels_last")


def _call(layer: keras.Layer, inputs: Tensor) -> Tensor:
    x = ops.cast(inputs[:, :: layer.strides[0], :: layer.strides[1]], "float32")
    rows = ops.matmul(x.reshape(-1, x.shape[-1]), ops.squeeze(layer.kernel, (0, 1)))
    outputs = rows.reshape(*x.shape[:3], layer.filters)
    return layer.activation(outputs + layer.bias if layer.use_bias else outputs)
