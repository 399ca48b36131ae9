"""Joint Adaptation Networks (Long et al., ICML 2017)."""

from typing import Any

import keras

from keras_vda.common import Tensor
from keras_vda.methods.dan import DAN
from keras_vda.methods.terms import Outputs
from keras_vda.saving import serializable


@serializable
class JAN(DAN):
    """`DAN` on the joint distribution of features and predictions, with the same arguments."""

    def __init__(
        self,
        network: keras.Model,
        weight: float = 1.0,
        estimator: str = "quadratic",
        joint_pass: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, weight, estimator, joint_pass, **kwargs)

    def distance(self, source: Outputs, target: Outputs) -> Tensor:
        return self.discrepancy(source.features, target.features, source.logits, target.logits)
