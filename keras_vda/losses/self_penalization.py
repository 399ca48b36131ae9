"""FixBi's self-penalisation (Na et al., CVPR 2021, Eq. 4)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_choice, check_positive
from keras_vda.losses.base import AVERAGES, LossLayer, confidence, label_distribution, selected_mean
from keras_vda.losses.threshold import AdaptiveThreshold
from keras_vda.saving import serializable

EXCLUDED_LOGIT = -1e30  # finite, so that no gradient meets 0 × ∞


@serializable
class SelfPenalization(LossLayer):
    """Pushes down the top class of unconfident rows: −log(1 − softmax(logits / θ)_top).

    θ is the trainable weight `temperature`. Call the layer on logits and, optionally, a boolean row
    selection; without one it takes the rows below their `AdaptiveThreshold`.

    >>> logits = np.array([[4.0, 0, 0]] * 7 + [[0.5, 0, 0]])
    >>> loss = SelfPenalization(average="selected")(logits)
    >>> round(float(ops.stop_gradient(loss)), 4)
    0.4399

    Args:
        initial_temperature: Where θ starts.
        average: Divide by the size of the `"batch"` (the paper) or by the number of rows
            `"selected"` (its code).
    """

    def __init__(
        self, initial_temperature: float = 5.0, average: str = "batch", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_positive("initial_temperature", initial_temperature)
        check_choice("average", average, AVERAGES)
        self.initial_temperature = initial_temperature
        self.average = average
        self.threshold = AdaptiveThreshold(dtype=self.dtype)
        self.temperature = self.add_weight(
            shape=(),
            initializer=keras.initializers.Constant(initial_temperature),
            name="temperature",
        )

    def call(self, logits: Tensor, unconfident: Tensor | None = None) -> Tensor:
        if unconfident is None:
            unconfident = confidence(logits) < self.threshold(logits)
        is_top = label_distribution(ops.argmax(logits, axis=-1), logits) > 0
        tempered = logits / self.temperature
        others = ops.where(is_top, EXCLUDED_LOGIT, tempered)
        # As a difference of log-sums, 1 − p stays above zero on saturated rows.
        losses = ops.logsumexp(tempered, axis=-1) - ops.logsumexp(others, axis=-1)
        return selected_mean(losses, unconfident, self.average)

    def get_config(self) -> Config:
        return super().get_config() | {
            "initial_temperature": self.initial_temperature,
            "average": self.average,
        }
