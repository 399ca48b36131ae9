"""Entropy minimisation, the baseline that the MCC paper is closest to."""

from typing import Any

import keras

from keras_vda.methods.base import Method
from keras_vda.methods.regularizers import Entropy
from keras_vda.methods.terms import Batch, Terms
from keras_vda.saving import serializable


@serializable
class MinEnt(Method):
    """Cross-entropy on the source, plus the entropy of the target's predictions.

    Args:
        network: A Keras model, as in `Method`.
        temperature: Softens the target's predictions before their entropy is measured.
        weight: Multiplies the entropy term.
    """

    search_space = Entropy.search_space

    def __init__(
        self, network: keras.Model, temperature: float = 1.0, weight: float = 0.1, **kwargs: Any
    ) -> None:
        super().__init__(network, **kwargs)
        self.temperature = temperature
        self.weight = weight
        self.entropy = Entropy(temperature, weight)

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        losses = {
            "source_loss": self.source_loss(batch, source.logits),
            "entropy_loss": self.entropy.penalty(source, target),
        }
        return Terms(losses, source.logits, outputs=[(source, target)])
