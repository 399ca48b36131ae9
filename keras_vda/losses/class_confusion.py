"""Minimum class confusion (Jin et al., ECCV 2020)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import InputError, check_positive, check_switch
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable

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
        reweight: Without it, every w is 1.
        normalize: Without it, the loss is the sum of the off-diagonal class correlations, with
            weights of mean 1, over the number of classes.
    """

    def __init__(
        self, temperature: float = 2.5, reweight: bool = True, normalize: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_positive("temperature", temperature)
        check_switch("reweight", reweight)
        check_switch("normalize", normalize)
        self.temperature = temperature
        self.reweight = reweight
        self.normalize = normalize

    def call(self, logits: Tensor) -> Tensor:
        if len(logits.shape) != 2:
            raise InputError(f"Expected logits of shape (batch, classes); got {logits.shape}.")
        log_probabilities = ops.log_softmax(ops.cast(logits, self.dtype) / self.temperature)
        probabilities = ops.exp(log_probabilities)
        log_weights = log_certainty(probabilities)[:, None] * float(self.reweight)
        if not self.normalize:
            weights = ops.exp(log_weights) / ops.mean(ops.exp(log_weights))
            return ops.sum(weights * probabilities * (1 - probabilities)) / logits.shape[1]
        # Normalising in log space stays finite when a class underflows in every row.
        share_of_class = ops.softmax(log_weights + log_probabilities, axis=0)
        return 1.0 - ops.mean(ops.sum(share_of_class * probabilities, axis=0))

    def get_config(self) -> Config:
        own = ("temperature", "reweight", "normalize")
        return super().get_config() | {name: getattr(self, name) for name in own}


def log_certainty(probabilities: Tensor) -> Tensor:
    """log(1 + exp(−entropy)) of each row, without gradient."""
    entropy = -ops.sum(probabilities * ops.log(probabilities + ENTROPY_EPSILON), axis=1)
    return ops.stop_gradient(ops.softplus(-entropy))
