"""Runs a dense layer, or an attention layer's projection, as one call of torch.

Keras adds the bias apart, which writes a transformer's largest activation a second time.
"""

from contextlib import AbstractContextManager

import keras
import torch
from keras import ops
from keras.layers import Dense, EinsumDense
from torch.nn import functional

from keras_vda.backends.layers import known_layers, replaced_call
from keras_vda.common import Tensor

# Of `MultiHeadAttention`: the equation and bias axes, and how many axes the product sums over.
PROJECTIONS = {("abc,cde->abde", "de"): 1, ("abcd,cde->abe", "e"): 2}
MANY_ROWS = 256  # with fewer, copying the kernel costs more than the convolution saves


def fused_dense(network: keras.Layer) -> AbstractContextManager[None]:
    found = known_layers(network, (Dense, EinsumDense))
    return replaced_call([x for x in found if _summed_axes(x) and "call" not in vars(x)], _fused)


def _summed_axes(layer: keras.Layer) -> int | None:
    if type(layer) is EinsumDense:
        return PROJECTIONS.get((layer.equation, layer.bias_axes))
    return 1 if type(layer) is Dense and layer.use_bias else None


def _fused(layer: keras.Layer, inputs: Tensor, training: bool | None = None) -> Tensor:
    kernel, bias = ops.convert_to_tensor(layer.kernel), ops.convert_to_tensor(layer.bias)
    if inputs.dtype != kernel.dtype:  # only Keras's product promotes
        return type(layer).call(layer, inputs, training)
    rows = inputs.flatten(-(_summed_axes(layer) or 1))
    outputs = _linear(rows, kernel.reshape(rows.shape[-1], -1).T, bias.flatten())
    return layer.activation(outputs.unflatten(-1, bias.shape))


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    predicts_on_cpu = x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()
    if not predicts_on_cpu or x.shape[:-1].numel() < MANY_ROWS:
        return functional.linear(x, weight, bias)
    # On AMD's processors, oneDNN's convolution is twice as fast as MKL's matrix product.
    column = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
    outputs = functional.conv2d(column, weight.contiguous()[:, :, None, None], bias)
    return outputs.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
