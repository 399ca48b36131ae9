"""Partial Adversarial Domain Adaptation (Cao et al., ECCV 2018)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Tensor
from keras_vda.errors import check_count
from keras_vda.losses import ClassWeights
from keras_vda.losses.base import label_distribution
from keras_vda.methods.dann import DANN
from keras_vda.methods.terms import Batch, Terms
from keras_vda.saving import serializable


@serializable
class PADA(DANN):
    """DANN in which each source class counts as much as the target seems to hold it.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
        refresh_steps: The class weights are renewed from the predictions of this many steps.
        class_temperature: Sharpens those predictions.
        **kwargs: `weight`, `ramp_steps` and `discriminator_width`, as in `DANN`.
    """

    def __init__(
        self,
        network: keras.Model,
        refresh_steps: int = 500,
        class_temperature: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        check_count("refresh_steps", refresh_steps)
        self.refresh_steps = refresh_steps
        self.class_temperature = class_temperature
        self.class_weights = ClassWeights(class_temperature)

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        refresh = ops.equal(ops.mod(self.step + 1, self.refresh_steps), 0)
        by_class = self.class_weights(target.logits, refresh)
        by_row: Tensor = ops.sum(label_distribution(batch.labels, source.logits) * by_class, axis=1)
        scale = 1.0
        if batch.weights is not None:  # a row of weight zero must not count in the mean either
            scale = ops.mean(batch.weights)
            by_row = by_row * batch.weights / ops.maximum(scale, 1e-12)
        mean, ramp = ops.maximum(ops.mean(by_row), 1e-12), self.ramp()
        weights = scale * by_row / mean
        domain = self.adversary(
            source.features,
            target.features,
            strength=ramp,
            source_weights=by_row,
            target_weights=mean,
            training=True,
        )
        losses = {
            "source_loss": self.source_loss(batch._replace(weights=weights), source.logits),
            "domain_loss": self.weight * domain,
        }
        monitors = {"ramp": ramp, "mean_class_weight": ops.mean(by_class)}
        return Terms(losses, source.logits, monitors, [(source, target)])
