"""FixBi's bidirectional matching (Na et al., CVPR 2021, Eq. 3)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_choice
from keras_vda.losses.base import AVERAGES, LossLayer, confidence, cross_entropy, selected_mean
from keras_vda.losses.threshold import AdaptiveThreshold
from keras_vda.saving import serializable


@serializable
class BidirectionalMatching(LossLayer):
    """Each of two networks learns the other's top class where the other is confident.

    Call it on both networks' logits and, optionally, a boolean row selection for each. A selection
    that is left out takes the rows above that network's `AdaptiveThreshold`.

    >>> first, second = np.log([[0.8, 0.2]]), np.log([[0.4, 0.6]])
    >>> yes, no = np.array([True]), np.array([False])
    >>> round(float(BidirectionalMatching()(first, second, yes, no)), 4)  # −log 0.4
    0.9163

    Args:
        average: Divide by the size of the `"batch"` (the paper) or by the number of rows
            `"selected"` (its code).
    """

    def __init__(self, average: str = "batch", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("average", average, AVERAGES)
        self.average = average
        self.threshold = AdaptiveThreshold(dtype=self.dtype)

    def call(
        self,
        first: Tensor,
        second: Tensor,
        first_confident: Tensor | None = None,
        second_confident: Tensor | None = None,
    ) -> Tensor:
        return self.one_way(first, second, second_confident) + self.one_way(
            second, first, first_confident
        )

    def one_way(self, student: Tensor, teacher: Tensor, confident: Tensor | None = None) -> Tensor:
        """The student's half of the loss, over the rows where the teacher is confident."""
        if confident is None:
            confident = confidence(teacher) > self.threshold(teacher)
        losses = cross_entropy(ops.argmax(teacher, axis=-1), student)
        return selected_mean(losses, confident, self.average)

    def get_config(self) -> Config:
        return super().get_config() | {"average": self.average}
