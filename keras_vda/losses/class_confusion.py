"""Minimum class confusion (Jin et al., ECCV 2020)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor, serializable
from keras_vda.errors import InputError, check_positive
from keras_vda.losses.base import LossLayer

ENTROPY_EPSILON = 1e-5  # as in the authors' code


@serializable
class MinimumClassConfusion(LossLayer):
    """How much of each class's probability, over a batch, is shared with other classes.

    With P = softmax(logits / temperature) and certainty weights w = 1 + exp(−entropy(P)), the loss
    is 1 − mean_j (Σ_i w_i P_ij² / Σ_i w_i P_ij). It is a statistic of the whole batch, not a mean
    over samples, and cannot fall below 1 − batch size / classes.

    >>> logits = np.array([[2.0, 0, -1], [0, 3, 1], [1, 1, 0], [-2, 0, 4]])
    >>> round(float(MinimumClassConfusion(temperature=2.5)(logits)), 4)
    0.546

    Args:
        temperature: Divides the logits, to soften overconfident predictions.
    """

    def __init__(self, temperature: float = 2.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive("temperature", temperature)
        self.temperature = temperature

    def call(self, logits: Tensor) -> Tensor:
        if len(logits.shape) != 2:
            raise InputError(f"Expected logits of shape (batch, classes); got {logits.shape}.")
        log_probabilities = ops.log_softmax(ops.cast(logits, self.dtype) / self.temperature)
        probabilities = ops.exp(log_probabilities)
        entropy = -ops.sum(
            probabilities * ops.log(probabilities + ENTROPY_EPSILON), axis=1, keepdims=True
        )
        log_weights = ops.stop_gradient(ops.softplus(-entropy))
        # Normalising in log space stays finite when a class underflows in every row.
        share_of_class = ops.softmax(log_weights + log_probabilities, axis=0)
        return 1.0 - ops.mean(ops.sum(share_of_class * probabilities, axis=0))

    def get_config(self) -> Config:
        return super().get_config() | {"temperature": self.temperature}
