"""Bridging Theory and Algorithm for Domain Adaptation (Zhang et al., ICML 2019)."""

from typing import Any

import keras
from keras import ops

from keras_vda.errors import check_count, check_number
from keras_vda.losses import GradientReversal, MarginDisparity
from keras_vda.methods.base import Method
from keras_vda.methods.dann import warm_start
from keras_vda.methods.terms import Batch, Terms
from keras_vda.networks.heads import build_rival
from keras_vda.saving import serializable


@serializable
class MDD(Method):
    """Learns features on which no rival can agree with it on the source yet differ on the target.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
        weight: Multiplies the disparity term.
        margin: The weight of the source within that term.
        reversal: The full strength of the reversed gradient.
        ramp_steps: It grows from nothing over this many steps.
        rival_width: The width of the rival's hidden layer.
    """

    uses_features = True
    search_space = {
        "margin": {"min": 1.0, "max": 6.0},
        "reversal": {"min": 0.02, "max": 0.5, "log": True},
    }

    def __init__(
        self,
        network: keras.Model,
        weight: float = 1.0,
        margin: float = 4.0,
        reversal: float = 0.1,
        ramp_steps: int = 10_000,
        rival_width: int = 1024,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        check_number("weight", weight)
        check_number("reversal", reversal)
        check_count("ramp_steps", ramp_steps)
        check_count("rival_width", rival_width)
        self.weight = weight
        self.margin = margin
        self.reversal = reversal
        self.ramp_steps = ramp_steps
        self.rival_width = rival_width
        self.reverse = GradientReversal()
        self.disparity = MarginDisparity(margin)

    def build_parts(self, num_classes: int) -> None:
        self.rival = build_rival(num_classes, self.rival_width)

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        ramp = warm_start(self.step, self.ramp_steps)
        source_rival, target_rival = (
            ops.cast(self.rival(features, training=True), "float32")
            for features in (
                self.reverse(each.features, strength=self.reversal * ramp)
                for each in (source, target)
            )
        )
        disparity = self.disparity(source.logits, source_rival, target.logits, target_rival)
        losses = {
            "source_loss": self.source_loss(batch, source.logits),
            "disparity_loss": self.weight * disparity,
        }
        return Terms(losses, source.logits, {"ramp": ramp}, [(source, target)])
