"""The small networks that sit on features, initialised as in the papers' code."""

import random

import keras
from keras import initializers, layers

from keras_vda.errors import check_choice, check_count

HEAD_STYLES = ("tllib", "official", "linear")


def build_head(
    num_features: int, num_classes: int, bottleneck: int = 256, style: str = "tllib"
) -> keras.Sequential:
    """Dense → batch norm → ReLU → Dense, from pooled features to logits.

    The `"official"` style is the MCC authors': no ReLU, and logits that start near zero. The
    `"linear"` one is `auto`'s: one Dense layer on features of unit length.
    """
    check_count("num_classes", num_classes, low=2)
    check_count("bottleneck", bottleneck)
    check_choice("head style", style, HEAD_STYLES)
    if style == "linear":
        stack = [layers.UnitNormalization(), layers.Dense(num_classes)]
    elif style == "official":
        stack = [
            layers.Dense(bottleneck, kernel_initializer="glorot_normal"),
            batch_norm(gamma_initializer=initializers.RandomNormal(stddev=0.005)),
            layers.Dense(num_classes, kernel_initializer="glorot_normal"),
        ]
    else:
        stack = [
            _dense(bottleneck, num_features),
            batch_norm(),
            layers.ReLU(),
            _dense(num_classes, bottleneck),
        ]
    return keras.Sequential([keras.Input((num_features,)), *stack], name="head")


def is_linear(head: keras.Model) -> bool:
    return isinstance(head.layers[0], layers.UnitNormalization)


def build_discriminator(width: int = 1024, dropout: bool = False) -> keras.Sequential:
    """Two hidden layers and one logit, with batch norm (DANN's) or with dropout (MSTN's)."""
    check_count("discriminator_width", width)
    stack = []
    for _ in range(2):
        rest = [layers.ReLU(), _dropout()] if dropout else [batch_norm(), layers.ReLU()]
        stack += [_dense(width), *rest]
    return keras.Sequential([*stack, _dense(1, width)], name="discriminator")


def build_rival(num_classes: int, width: int = 1024) -> keras.Sequential:
    """A second classifier on a network's features, for MDD and MCD."""
    stack = [_dense(width), layers.ReLU(), _dropout(), _dense(num_classes, width)]
    return keras.Sequential(stack, name="rival")


def batch_norm(gamma_initializer: str | keras.Initializer = "ones") -> keras.Layer:
    """Batch norm with PyTorch's constants: Keras's own statistics would lag in short runs."""
    return layers.BatchNormalization(
        momentum=0.9, epsilon=1e-5, gamma_initializer=gamma_initializer
    )


def _dropout() -> keras.Layer:
    # Without a seed, torch draws from its global generator, which no checkpoint holds.
    return layers.Dropout(0.5, seed=random.randrange(2**31))


def _dense(units: int, fan_in: int | None = None) -> keras.Layer:
    """Weights, and biases where `fan_in` is known, uniform in ±1/√fan_in as in PyTorch."""
    bias = initializers.RandomUniform(-(fan_in**-0.5), fan_in**-0.5) if fan_in else "zeros"
    kernel = initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    return layers.Dense(units, kernel_initializer=kernel, bias_initializer=bias)
