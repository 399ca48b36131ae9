"""Conditional Adversarial Domain Adaptation (Long et al., NeurIPS 2018)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Tensor
from keras_vda.errors import check_switch
from keras_vda.losses import MultilinearMap
from keras_vda.losses.class_confusion import log_certainty
from keras_vda.methods.dann import DANN
from keras_vda.methods.terms import Batch, Outputs
from keras_vda.saving import serializable


@serializable
class CDAN(DANN):
    """DANN on the outer product of features and predictions.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
        entropy_conditioning: The paper's +E: confident rows count more.
        random_width: Project the product to this width; for many classes or wide features.
        **kwargs: `weight`, `ramp_steps` and `discriminator_width`, as in `DANN`.
    """

    def __init__(
        self,
        network: keras.Model,
        entropy_conditioning: bool = False,
        random_width: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        check_switch("entropy_conditioning", entropy_conditioning)
        self.entropy_conditioning = entropy_conditioning
        self.random_width = random_width
        self.condition = MultilinearMap(random_width)

    def alignment_terms(
        self, batch: Batch, source: Outputs, target: Outputs, ramp: Tensor
    ) -> dict[str, Tensor]:
        conditioned = [self.condition(each.features, each.logits) for each in (source, target)]
        weights = {}
        if self.entropy_conditioning:
            both = [ops.exp(log_certainty(ops.softmax(each.logits))) for each in (source, target)]
            mean = ops.mean(ops.concatenate(both))
            weights = {"source_weights": both[0] / mean, "target_weights": both[1] / mean}
        domain = self.adversary(*conditioned, strength=ramp, training=True, **weights)
        return {"domain_loss": self.weight * domain}


@serializable
class CDANE(CDAN):
    """CDAN+E: `CDAN` with `entropy_conditioning` on by default."""

    def __init__(
        self, network: keras.Model, entropy_conditioning: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(network, entropy_conditioning, **kwargs)
