"""Deep Adaptation Networks (Long et al., ICML 2015)."""

from typing import Any

import keras

from keras_vda.common import Tensor
from keras_vda.errors import check_number
from keras_vda.losses import MaximumMeanDiscrepancy
from keras_vda.methods.base import Method
from keras_vda.methods.terms import Batch, Outputs, Terms
from keras_vda.saving import serializable


@serializable
class DAN(Method):
    """Minimises the maximum mean discrepancy between the domains' features.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
        weight: Multiplies the discrepancy.
        estimator: `"linear"` or `"quadratic"` in the size of the batch.
        joint_pass: Off, as in TLlib.
    """

    uses_features = True
    search_space = {"weight": {"min": 0.1, "max": 10.0, "log": True}}

    def __init__(
        self,
        network: keras.Model,
        weight: float = 1.0,
        estimator: str = "linear",
        joint_pass: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, joint_pass, **kwargs)
        check_number("weight", weight)
        self.weight = weight
        self.estimator = estimator
        self.discrepancy = MaximumMeanDiscrepancy(estimator)

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        losses = {
            "source_loss": self.source_loss(batch, source.logits),
            "discrepancy_loss": self.weight * self.distance(source, target),
        }
        return Terms(losses, source.logits, outputs=[(source, target)])

    def distance(self, source: Outputs, target: Outputs) -> Tensor:
        return self.discrepancy(source.features, target.features)
