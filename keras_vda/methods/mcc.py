"""Minimum Class Confusion for Versatile Domain Adaptation (Jin et al., ECCV 2020)."""

from typing import Any

import keras

from keras_vda.common import Config, serializable
from keras_vda.errors import check_number
from keras_vda.losses import MinimumClassConfusion
from keras_vda.methods.base import Batch, Method, Terms


@serializable
class MCC(Method):
    """Cross-entropy on the source, plus class confusion on the target.

    Args:
        network: A Keras model that returns logits.
        temperature: Softens the target's predictions before their confusion is measured.
        weight: Multiplies the confusion term.
    """

    search_space = {
        "temperature": {"min": 1.0, "max": 5.0},
        "weight": {"min": 0.25, "max": 4.0, "log": True},
    }

    def __init__(
        self, network: keras.Model, temperature: float = 2.5, weight: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(network, **kwargs)
        check_number("weight", weight)
        self.temperature = temperature
        self.weight = weight
        self.confusion = MinimumClassConfusion(temperature)

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        losses = {
            "source_loss": self.source_loss(batch, source.logits),
            "confusion_loss": self.weight * self.confusion(target.logits),
        }
        return Terms(losses, source.logits)

    def get_config(self) -> Config:
        return super().get_config() | {"temperature": self.temperature, "weight": self.weight}
