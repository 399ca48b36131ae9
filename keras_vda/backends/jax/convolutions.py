"""Trains convolutions on a CPU, where XLA's gradient for their kernels is many times too slow.

That gradient is a matrix product for each place in the kernel, and those XLA computes quickly.
"""

from contextlib import AbstractContextManager

import jax
import keras
import numpy as np
from jax import lax
from jax import numpy as jnp
from keras.layers import Conv2D

from keras_vda.backends.layers import known_layers, replaced_call
from keras_vda.common import Tensor

Strides = tuple[int, int]


def fast_convolutions(network: keras.Layer) -> AbstractContextManager[None]:
    return replaced_call(list(filter(_is_plain, known_layers(network, Conv2D))), _call)


def _is_plain(layer: keras.Layer) -> bool:
    if type(layer) is not Conv2D or "call" in vars(layer) or layer.compute_dtype != "float32":
        return False
    return (layer.groups, layer.dilation_rate, layer.data_format) == (1, (1, 1), "channels_last")


def _call(layer: keras.Layer, inputs: Tensor) -> Tensor:
    size, strides = layer.kernel_size, layer.strides
    pads = lax.padtype_to_pads(inputs.shape[1:3], size, strides, layer.padding.upper())
    convolve = _by_products if size == (1, 1) else _convolve
    x, kernel = (keras.ops.cast(each, "float32") for each in (inputs, layer.kernel))
    outputs = convolve(jnp.pad(x, [(0, 0), *pads, (0, 0)]), kernel, strides)
    return layer.activation(outputs + layer.bias if layer.use_bias else outputs)


def _by_xla(x: Tensor, kernel: Tensor, strides: Strides) -> Tensor:
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, strides, "VALID", dimension_numbers=layouts)


def _by_products(x: Tensor, kernel: Tensor, strides: Strides) -> Tensor:
    (count, height, width, depth), (rows, columns, _, filters) = x.shape, kernel.shape
    products, places = [], kernel.reshape(-1, depth, filters)
    for (i, j), weights in zip(np.ndindex(rows, columns), places, strict=True):
        ends = (count, height - rows + i + 1, width - columns + j + 1, depth)
        window = lax.slice(x, (0, i, j, 0), ends, (1, *strides, 1))
        products.append(window.reshape(-1, depth) @ weights)
    return jnp.reshape(sum(products), (*window.shape[:3], filters))


_convolve = jax.custom_jvp(_by_xla, nondiff_argnums=(2,))


@_convolve.defjvp
def _derivative(strides: Strides, primals: Tensor, tangents: Tensor) -> tuple[Tensor, Tensor]:
    (x, kernel), (dx, dkernel) = primals, tangents
    change = _by_xla(dx, kernel, strides) + _by_products(x, dkernel, strides)
    return _by_xla(x, kernel, strides), change
