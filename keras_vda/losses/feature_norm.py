"""Stepwise adaptive feature norm (Xu et al., ICCV 2019)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_number
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable


@serializable
class AdaptiveFeatureNorm(LossLayer):
    """Asks each row's norm to be `growth` larger than it is. Only its gradient varies.

    >>> round(float(AdaptiveFeatureNorm(growth=0.3)(np.ones((4, 5)))), 4)
    0.09

    Args:
        growth: The paper's Δr.
    """

    def __init__(self, growth: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("growth", growth)
        self.growth = growth

    def call(self, features: Tensor) -> Tensor:
        # A ReLU can zero a whole row, where the bare root has no gradient.
        norms = ops.sqrt(ops.sum(ops.square(features), axis=-1) + 1e-12)
        return ops.mean(ops.square(norms - ops.stop_gradient(norms) - self.growth))

    def get_config(self) -> Config:
        return super().get_config() | {"growth": self.growth}
