"""FixBi's adaptive confidence threshold, and the selections made with it."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_number
from keras_vda.losses.base import LossLayer, confidence
from keras_vda.saving import serializable


@serializable
class AdaptiveThreshold(LossLayer):
    """The batch's mean confidence less some unbiased standard deviations. It has no gradient.

    >>> logits = np.array([[4.0, 0, 0]] * 7 + [[0.5, 0, 0]])
    >>> round(float(AdaptiveThreshold()(logits)), 3)
    0.538

    Args:
        deviations: How many standard deviations below the mean the threshold lies.
    """

    def __init__(self, deviations: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("deviations", deviations)
        self.deviations = deviations

    def call(self, logits: Tensor) -> Tensor:
        top = confidence(logits)
        mean = ops.mean(top)
        degrees_of_freedom = ops.maximum(ops.sum(ops.ones_like(top)) - 1.0, 1.0)
        variance = ops.sum(ops.square(top - mean)) / degrees_of_freedom
        return mean - self.deviations * ops.sqrt(variance)

    def get_config(self) -> Config:
        return super().get_config() | {"deviations": self.deviations}


def equalize(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Cut two boolean selections to the shorter's length, and empty both if that is under two."""
    ranks = [ops.cumsum(ops.cast(selected, "int32")) for selected in (first, second)]
    length = ops.minimum(ranks[0][-1], ranks[1][-1])
    length = ops.where(length < 2, 0, length)
    return ops.logical_and(first, ranks[0] <= length), ops.logical_and(second, ranks[1] <= length)
