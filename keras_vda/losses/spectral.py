"""Batch spectral penalisation (Chen et al., ICML 2019)."""

import keras
from keras import ops

from keras_vda.common import Tensor
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable


@serializable
class SpectralPenalty(LossLayer):
    """The square of the largest singular value of a batch's features.

    >>> round(float(SpectralPenalty()(np.array([[3.0, 0], [0, 2]]))), 4)
    9.0
    """

    def call(self, features: Tensor) -> Tensor:
        # With the singular vector held, the gradient is exact and needs no gaps in the spectrum.
        held = ops.stop_gradient(features)
        vectors = _eigenvectors(ops.matmul(held, ops.transpose(held)))
        return ops.sum(ops.square(ops.sum(vectors[:, -1:] * features, axis=0)))


def _eigenvectors(matrix: Tensor) -> Tensor:
    if keras.backend.backend() == "torch" and matrix.is_mps:  # Apple's GPU has no `eigh`
        with keras.device("cpu"):
            _, vectors = ops.linalg.eigh(matrix.cpu())
        return vectors.to(matrix.device)
    return ops.linalg.eigh(matrix)[1]
