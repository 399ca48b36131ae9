"""Trains a network's batch norm with the backend's fused kernel.

Keras's layer is a chain of elementwise operations. Unless a compiler joins them, as JAX's does,
each reads and writes the whole activation and keeps it for the gradient.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

import keras
from keras import ops
from keras.layers import BatchNormalization

from keras_vda.common import Array, Tensor
from keras_vda.networks.graph import known_layers, layers_of_kind, replaced_call


def batch_norms(network: keras.Layer) -> Iterator[keras.Layer]:
    return layers_of_kind(network, BatchNormalization)


def estimate_statistics(network: keras.Model, batches: Iterable[Array]) -> None:
    """Replace the moving statistics by the mean of these batches'."""
    usual, seen = {layer: layer.momentum for layer in batch_norms(network)}, 0
    for batch in batches:
        seen += len(batch)
        for layer in usual:
            layer.momentum = 1 - len(batch) / seen
        with fused_batch_norm(network):
            network(batch, training=True)
    for layer, momentum in usual.items():
        layer.momentum = momentum


def fused_batch_norm(network: keras.Layer) -> AbstractContextManager[None]:
    found = () if _compiler_fuses() else known_layers(network, BatchNormalization)
    return replaced_call([layer for layer in found if is_plain(layer)], _fused_call)


def _compiler_fuses() -> bool:
    if keras.backend.backend() == "torch":
        import torch

        return torch.compiler.is_compiling()
    return keras.backend.backend() != "tensorflow"


def is_plain(layer: keras.Layer) -> bool:
    own_call = type(layer) is not BatchNormalization or "call" in vars(layer)
    if own_call or not layer.built or layer.synchronized or layer.renorm:
        return False
    return layer.scale and layer.center and layer.variable_dtype == "float32"


def _fused_call(
    layer: keras.Layer, inputs: Tensor, training: bool | None = None, mask: Tensor = None
) -> Tensor:
    feature_maps = len(inputs.shape) == 4 and layer.axis in (-1, 3) and _has_variance(inputs)
    if not (feature_maps and training and layer.trainable and mask is None):
        return BatchNormalization.call(layer, inputs, training, mask)
    kernel = _on_torch if keras.backend.backend() == "torch" else _on_tensorflow
    scale, offset = ops.convert_to_tensor(layer.gamma), ops.convert_to_tensor(layer.beta)
    outputs, mean, unbiased = kernel(inputs, scale, offset, layer.epsilon)
    update_statistics(layer, mean, unbiased, ops.cast(math.prod(ops.shape(inputs)[:3]), "float32"))
    return outputs


def _has_variance(maps: Tensor) -> bool:
    """Whether a channel surely has several values, which the kernels need."""
    # On torch even the smallest maps go to the kernel: Keras's variance can round to below zero.
    is_batch_known = keras.backend.backend() == "torch"
    return (math.prod(maps.shape[:3]) if is_batch_known else maps.shape[1]) != 1


def update_statistics(layer: keras.Layer, mean: Tensor, unbiased: Tensor, count: Tensor) -> None:
    variance = unbiased * ((count - 1) / count)  # as Keras averages it
    for average, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        average.assign(average.value * layer.momentum + value * (1 - layer.momentum))


def _on_tensorflow(x: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    import tensorflow as tf

    return tf.raw_ops.FusedBatchNormV3(
        x=x, scale=scale, offset=offset, mean=[], variance=[], epsilon=epsilon
    )[:3]


def _on_torch(x: Tensor, scale: Tensor, offset: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    import torch

    mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)  # filled in place
    outputs = torch.nn.functional.batch_norm(
        x.permute(0, 3, 1, 2), mean, variance, scale, offset, True, momentum=1.0, eps=epsilon
    )
    return outputs.permute(0, 2, 3, 1), mean, variance
