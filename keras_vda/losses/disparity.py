"""Margin disparity discrepancy (Zhang et al., ICML 2019)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_positive
from keras_vda.losses.base import LossLayer, cross_entropy, label_distribution
from keras_vda.saving import serializable

EPSILON = 1e-6  # as in TLlib


@serializable
class MarginDisparity(LossLayer):
    """Low when a rival classifier agrees with the main one on the source and not on the target.

    The rival minimises it; gradient reversal makes the features oppose that.

    >>> main, rival = np.array([[1.0, 0]]), np.zeros((1, 2))
    >>> round(float(MarginDisparity()(main, rival, main, rival)), 4)  # 5 log 2
    3.4657

    Args:
        margin: The weight of the source.
    """

    def __init__(self, margin: float = 4.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive("margin", margin)
        self.margin = margin

    def call(
        self, source: Tensor, source_rival: Tensor, target: Tensor, target_rival: Tensor
    ) -> Tensor:
        on_source = cross_entropy(ops.argmax(source, axis=-1), source_rival)
        other_classes = 1 - label_distribution(ops.argmax(target, axis=-1), target_rival)
        dissent = ops.sum(other_classes * ops.softmax(target_rival), axis=-1)
        on_target = -ops.log(ops.minimum(dissent + EPSILON, 1.0))
        return self.margin * ops.mean(on_source) + ops.mean(on_target)

    def get_config(self) -> Config:
        return super().get_config() | {"margin": self.margin}
