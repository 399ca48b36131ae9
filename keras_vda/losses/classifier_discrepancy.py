"""The terms of Maximum Classifier Discrepancy (Saito et al., CVPR 2018)."""

from keras import ops

from keras_vda.common import Tensor
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable

EPSILON = 1e-6  # as in TLlib


@serializable
class ClassifierDiscrepancy(LossLayer):
    """The mean absolute difference of two classifiers' probabilities, over rows and classes.

    >>> round(float(ClassifierDiscrepancy()(np.log([[0.5, 0.5]]), np.log([[0.9, 0.1]]))), 4)
    0.4
    """

    def call(self, first: Tensor, second: Tensor) -> Tensor:
        return ops.mean(ops.abs(ops.softmax(first) - ops.softmax(second)))


@serializable
class ClassBalance(LossLayer):
    """Minus the mean logarithm of each class's share of the batch: lowest for even shares.

    >>> round(float(ClassBalance()(np.zeros((3, 2)))), 4)
    0.6931
    """

    def call(self, logits: Tensor) -> Tensor:
        return -ops.mean(ops.log(ops.mean(ops.softmax(logits), axis=0) + EPSILON))
