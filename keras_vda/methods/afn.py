"""Larger Norm More Transferable: Adaptive Feature Norm (Xu et al., ICCV 2019)."""

from typing import Any

import keras

from keras_vda.errors import check_number
from keras_vda.losses import AdaptiveFeatureNorm
from keras_vda.methods.base import Method
from keras_vda.methods.terms import Batch, Terms
from keras_vda.saving import serializable


@serializable
class AFN(Method):
    """Lets the features of both domains grow, step by step.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
        weight: Multiplies the norm term.
        growth: How much larger each norm is asked to be.
        joint_pass: Off, as in the authors' code.
    """

    uses_features = True
    search_space = {"weight": {"min": 0.005, "max": 0.2, "log": True}}

    def __init__(
        self,
        network: keras.Model,
        weight: float = 0.05,
        growth: float = 1.0,
        joint_pass: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, joint_pass, **kwargs)
        check_number("weight", weight)
        self.weight = weight
        self.growth = growth
        self.norm = AdaptiveFeatureNorm(growth)

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        losses = {
            "source_loss": self.source_loss(batch, source.logits),
            "norm_loss": self.weight * (self.norm(source.features) + self.norm(target.features)),
        }
        return Terms(losses, source.logits, outputs=[(source, target)])
