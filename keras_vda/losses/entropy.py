"""Entropy minimisation (Grandvalet and Bengio, NeurIPS 2004)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_positive
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable


@serializable
class MinimumEntropy(LossLayer):
    """The mean entropy of the predictions.

    >>> round(float(MinimumEntropy()(np.zeros((3, 2)))), 4)  # log 2
    0.6931

    Args:
        temperature: Divides the logits.
    """

    def __init__(self, temperature: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive("temperature", temperature)
        self.temperature = temperature

    def call(self, logits: Tensor) -> Tensor:
        log_probabilities = ops.log_softmax(logits / self.temperature)
        return -ops.mean(ops.sum(ops.exp(log_probabilities) * log_probabilities, axis=-1))

    def get_config(self) -> Config:
        return super().get_config() | {"temperature": self.temperature}
