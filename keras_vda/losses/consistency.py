"""FixBi's consistency regularisation (Na et al., CVPR 2021, Eq. 5)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_choice
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable


@serializable
class Consistency(LossLayer):
    """The squared difference between two networks' outputs for the same inputs.

    >>> round(float(Consistency()(np.log([[0.8, 0.2]]), np.log([[0.5, 0.5]]))), 4)
    0.18

    Args:
        compare: `"probabilities"`, summed over classes (the paper), or `"logits"`, averaged over
            classes (its code). The layer takes logits either way.
    """

    def __init__(self, compare: str = "probabilities", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("compare", compare, ("probabilities", "logits"))
        self.compare = compare

    def call(self, first: Tensor, second: Tensor) -> Tensor:
        if self.compare == "logits":
            return ops.mean(ops.square(first - second))
        return ops.mean(ops.sum(ops.square(ops.softmax(first) - ops.softmax(second)), axis=-1))

    def get_config(self) -> Config:
        return super().get_config() | {"compare": self.compare}
