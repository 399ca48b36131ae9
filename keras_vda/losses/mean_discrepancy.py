"""Maximum mean discrepancy, as in DAN (Long et al., ICML 2015) and JAN (Long et al., ICML 2017)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_choice
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable

BANDWIDTHS = (1 / 8, 1 / 4, 1 / 2, 1, 2)  # times the batch's mean squared distance
PREDICTION_VARIANCE = 0.92**2


@serializable
class MaximumMeanDiscrepancy(LossLayer):
    """An unbiased estimate of the squared distance between two domains under Gaussian kernels.

    Both domains need the same number of rows. Given their logits too, it compares the joint
    distribution of features and predictions, as JAN does. Being unbiased, it can be negative.

    >>> apart = np.array([[0.0], [0.0]]), np.array([[1.0], [1.0]])
    >>> round(float(MaximumMeanDiscrepancy()(*apart)), 4)
    7.7432

    Args:
        estimator: `"quadratic"` uses every pair of rows; `"linear"` pairs each with the next.
    """

    def __init__(self, estimator: str = "quadratic", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("estimator", estimator, ("quadratic", "linear"))
        self.estimator = estimator

    def call(
        self,
        source: Tensor,
        target: Tensor,
        source_logits: Tensor | None = None,
        target_logits: Tensor | None = None,
    ) -> Tensor:
        distances = _squared_distances(ops.concatenate([source, target]))
        scale = ops.maximum(ops.stop_gradient(ops.mean(distances)), 1e-12)
        kernel: Tensor = sum(ops.exp(-distances / (2 * width * scale)) for width in BANDWIDTHS)
        if source_logits is not None:
            predictions = ops.softmax(ops.concatenate([source_logits, target_logits]))
            kernel *= ops.exp(-_squared_distances(predictions) / (2 * PREDICTION_VARIANCE))
        n = ops.shape(source)[0]
        within, across = kernel[:n, :n] + kernel[n:, n:], kernel[:n, n:]
        itself = ops.cast(ops.arange(n)[:, None] == ops.arange(n), self.dtype)
        if self.estimator == "linear":
            pairs = ops.roll(itself, 1, axis=1)
            return ops.sum(pairs * (within - across - ops.transpose(across))) / ops.sum(pairs)
        others = 1 - itself
        return ops.sum(others * within) / ops.maximum(ops.sum(others), 1.0) - 2 * ops.mean(across)

    def get_config(self) -> Config:
        return super().get_config() | {"estimator": self.estimator}


def _squared_distances(rows: Tensor) -> Tensor:
    rows = rows - ops.mean(rows, axis=0)  # so that the expansion below loses few digits
    squares = ops.sum(ops.square(rows), axis=1)
    return squares[:, None] + squares - 2 * ops.matmul(rows, ops.transpose(rows))
