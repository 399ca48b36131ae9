"""Batch spectral penalisation (Chen et al., ICML 2019)."""

from keras import ops

from keras_vda.backends import backend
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
        vectors = backend.eigenvectors(ops.matmul(held, ops.transpose(held)))
        return ops.sum(ops.square(ops.sum(vectors[:, -1:] * features, axis=0)))
