"""Learning Semantic Representations for Unsupervised Domain Adaptation (Xie et al., ICML 2018)."""

from typing import Any

import keras

from keras_vda.common import Tensor
from keras_vda.errors import check_number
from keras_vda.losses import CentroidAlignment
from keras_vda.methods.dann import DANN
from keras_vda.methods.terms import Batch, Outputs
from keras_vda.saving import serializable


@serializable
class MSTN(DANN):
    """DANN, plus a pull between each class's source and target centroids.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
        weight: Multiplies the adversarial term; 0.2 is the authors' 0.1 on each domain's loss.
        centroid_weight: Multiplies the centroid term, which also follows the ramp.
        centroid_momentum: The share of the stored centroid in the updated one.
        joint_pass: Off, as in the authors' code.
        **kwargs: `ramp_steps` and `discriminator_width`, as in `DANN`.
    """

    discriminator_dropout = True
    search_space = DANN.search_space | {"centroid_weight": {"min": 0.1, "max": 10.0, "log": True}}

    def __init__(
        self,
        network: keras.Model,
        weight: float = 0.2,
        centroid_weight: float = 1.0,
        centroid_momentum: float = 0.7,
        joint_pass: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, weight, joint_pass=joint_pass, **kwargs)
        check_number("centroid_weight", centroid_weight)
        self.centroid_weight = centroid_weight
        self.centroid_momentum = centroid_momentum
        self.centroids = CentroidAlignment(centroid_momentum)

    def alignment_terms(
        self, batch: Batch, source: Outputs, target: Outputs, ramp: Tensor
    ) -> dict[str, Tensor]:
        distance = self.centroids(
            source.features,
            batch.labels,
            target.features,
            target.logits,
            training=True,
            source_weights=batch.weights,
        )
        terms = super().alignment_terms(batch, source, target, ramp)
        return terms | {"centroid_loss": self.centroid_weight * ramp * distance}
