"""Adds a dense layer's bias within its matrix product, as plain PyTorch does.

Keras's separate sum writes a transformer's largest activation a second time.
"""

from contextlib import AbstractContextManager

import keras
import torch
from keras import ops
from keras.layers import Dense

from keras_vda.common import Tensor
from keras_vda.networks.graph import known_layers, replaced_call


def fused_dense(network: keras.Layer) -> AbstractContextManager[None]:
    found = () if torch.compiler.is_compiling() else known_layers(network, Dense)
    plain = [x for x in found if type(x) is Dense and x.use_bias and "call" not in vars(x)]
    return replaced_call(plain, _fused_call)


def _fused_call(layer: keras.Layer, inputs: Tensor, training: bool | None = None) -> Tensor:
    kernel, bias = ops.convert_to_tensor(layer.kernel), ops.convert_to_tensor(layer.bias)
    if inputs.dtype != kernel.dtype:  # only Keras's product promotes
        return Dense.call(layer, inputs, training)
    return layer.activation(torch.nn.functional.linear(inputs, kernel.T, bias))
