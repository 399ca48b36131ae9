"""Minimum Class Confusion for Versatile Domain Adaptation (Jin et al., ECCV 2020)."""

from typing import Any

import keras

from keras_vda.errors import check_number
from keras_vda.losses import MinimumClassConfusion
from keras_vda.methods.base import Method
from keras_vda.methods.regularizers import ClassConfusion
from keras_vda.methods.terms import Batch, Terms
from keras_vda.saving import serializable


@serializable
class MCC(Method):
    """Cross-entropy on the source, plus class confusion on the target.

    Args:
        network: A Keras model, as in `Method`.
        temperature: Softens the target's predictions before their confusion is measured.
        weight: Multiplies the confusion term.
        reweight: The paper's uncertainty reweighting; off for its ablation.
        normalize: The paper's category normalisation; likewise.
    """

    search_space = ClassConfusion.search_space

    def __init__(
        self,
        network: keras.Model,
        temperature: float = 2.5,
        weight: float = 1.0,
        reweight: bool = True,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        check_number("weight", weight)
        self.temperature = temperature
        self.weight = weight
        self.reweight = reweight
        self.normalize = normalize
        self.confusion = MinimumClassConfusion(temperature, reweight, normalize)

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        losses = {
            "source_loss": self.source_loss(batch, source.logits),
            "confusion_loss": self.weight * self.confusion(target.logits),
        }
        return Terms(losses, source.logits, outputs=[(source, target)])
