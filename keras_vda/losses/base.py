"""What the loss layers have in common."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Tensor

AVERAGES = ("batch", "selected")


class LossLayer(keras.layers.Layer):
    """A layer that computes in float32 whatever the global precision policy."""

    weights_depend_on_inputs = False

    def __init__(self, dtype: Any = "float32", **kwargs: Any) -> None:
        super().__init__(dtype=dtype, **kwargs)
        self.built = not self.weights_depend_on_inputs


def label_distribution(labels: Tensor, like: Tensor) -> Tensor:
    """Class indices, one-hot rows or soft labels as rows with the width and dtype of `like`."""
    labels = ops.convert_to_tensor(labels)
    num_classes = like.shape[-1]
    if len(labels.shape) == 2 and labels.shape[-1] == num_classes:
        return ops.cast(labels, like.dtype)
    indices = ops.cast(ops.reshape(labels, (-1,)), "int32")
    return ops.one_hot(indices, num_classes, dtype=like.dtype)


def cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    """The cross-entropy of each row."""
    return -ops.sum(label_distribution(labels, logits) * ops.log_softmax(logits), axis=-1)


def safe_log(probabilities: Tensor) -> Tensor:
    return ops.log(ops.maximum(probabilities, 1e-30))


def log_odds(probability: Tensor) -> Tensor:
    """The inverse of the sigmoid."""
    return safe_log(probability) - ops.log(ops.maximum(1 - probability, keras.config.epsilon()))


def confidence(logits: Tensor) -> Tensor:
    """The top probability of each row, without gradient."""
    return ops.stop_gradient(ops.max(ops.softmax(logits), axis=-1))


def selected_mean(values: Tensor, selected: Tensor, average: str) -> Tensor:
    """The sum of the selected values over the size of the batch, or of the selection."""
    weights = ops.cast(selected, values.dtype)
    if average == "batch":
        return ops.mean(values * weights)
    return ops.sum(values * weights) / ops.maximum(ops.sum(weights), 1.0)
