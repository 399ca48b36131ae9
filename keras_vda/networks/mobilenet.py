"""MobileNetV2 (Sandler et al., 2018) in stock Keras layers, from timm's checkpoint.

KerasHub has no converter for it. Of the MobileNets it suits int8 best: ReLU6 bounds its values.
"""

from collections.abc import Mapping
from pathlib import Path

import keras
import safetensors.numpy
from keras import layers

from keras_vda.common import Array, Tensor
from keras_vda.networks.heads import batch_norm
from keras_vda.networks.hub import WEIGHTS

# Each stage's number of blocks, and the stride of its first.
STAGES = ((1, 1), (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1))
POOLED_STAGES = 4  # they know more of texture than the last layer, which helps in far domains
NORM_WEIGHTS = ("weight", "bias", "running_mean", "running_var")

Weights = Mapping[str, Array]


def features(folder: Path, normalized: Tensor) -> Tensor:
    """The mean of each late stage's maps, and of timm's `forward_features`, side by side."""
    weights, maps = safetensors.numpy.load_file(folder / WEIGHTS), []
    x = layers.ReLU(6)(_convolved(normalized, weights, "conv_stem", "bn1", stride=2))
    for stage, (depth, stride) in enumerate(STAGES):
        for number in range(depth):
            x = _inverted_residual(x, weights, f"blocks.{stage}.{number}", 1 if number else stride)
        maps.append(x)
    maps = [*maps[-POOLED_STAGES:], layers.ReLU(6)(_convolved(x, weights, "conv_head", "bn2"))]
    return layers.Concatenate()([layers.GlobalAveragePooling2D()(each) for each in maps])


def _inverted_residual(inputs: Tensor, weights: Weights, block: str, stride: int) -> Tensor:
    expands = f"{block}.conv_pwl.weight" in weights  # all but the first do
    parts = ("conv_pw", "conv_dw", "conv_pwl") if expands else ("conv_dw", "conv_pw")
    x = inputs
    for number, part in enumerate(parts, 1):
        own_stride = stride if part == "conv_dw" else 1
        x = _convolved(x, weights, f"{block}.{part}", f"{block}.bn{number}", own_stride)
        if number < len(parts):
            x = layers.ReLU(6)(x)
    return layers.Add()([inputs, x]) if x.shape[-1] == inputs.shape[-1] else x


def _convolved(x: Tensor, weights: Weights, conv: str, norm: str, stride: int = 1) -> Tensor:
    kernel = weights[f"{conv}.weight"]
    filters, channels_each, side, _ = kernel.shape
    if stride > 1:  # "same" would pad one side more than the other, and PyTorch does not
        x = layers.ZeroPadding2D(side // 2)(x)
    options = {"strides": stride, "padding": "valid" if stride > 1 else "same", "use_bias": False}
    convolution: keras.Layer
    if channels_each == 1:
        convolution, axes = layers.DepthwiseConv2D(side, **options), (2, 3, 0, 1)
    else:
        convolution, axes = layers.Conv2D(filters, side, **options), (2, 3, 1, 0)
    normalization = batch_norm()
    x = normalization(convolution(x))
    convolution.set_weights([kernel.transpose(axes)])
    normalization.set_weights([weights[f"{norm}.{each}"] for each in NORM_WEIGHTS])
    return x
