"""Domain-Adversarial Training of Neural Networks (Ganin et al., JMLR 2016)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Config, Tensor, serializable
from keras_vda.errors import check_count, check_number
from keras_vda.losses import DomainAdversarial
from keras_vda.methods.base import Batch, Method, Outputs, Terms
from keras_vda.methods.optimizer import InversePowerDecay, PaperSGD
from keras_vda.networks import build_discriminator


@serializable
class DANN(Method):
    """Learns features from which a discriminator cannot tell the domain.

    Args:
        network: A Keras model that returns logits. Its features are what enters its last layer.
        weight: Multiplies the adversarial term.
        ramp_steps: The reversed gradient grows from nothing to full strength over this many steps.
            Set it near the length of a shorter run.
        discriminator_width: The width of the discriminator's two hidden layers.
    """

    uses_features = True
    discriminator_dropout = False
    search_space = {"weight": {"min": 0.05, "max": 2.0, "log": True}}

    def __init__(
        self,
        network: keras.Model,
        weight: float = 1.0,
        ramp_steps: int = 10_000,
        discriminator_width: int = 1024,
        **kwargs: Any,
    ) -> None:
        super().__init__(network, **kwargs)
        check_number("weight", weight)
        check_count("ramp_steps", ramp_steps)
        self.weight = weight
        self.ramp_steps = ramp_steps
        self.discriminator_width = discriminator_width
        self.adversary = DomainAdversarial(
            build_discriminator(discriminator_width, self.discriminator_dropout)
        )

    def loss_terms(self, batch: Batch) -> Terms:
        source, target = self.run_both(batch)
        progress = ops.cast(self.step, "float32") / self.ramp_steps
        ramp = ops.tanh(5.0 * progress)  # the paper's 2 / (1 + exp(−10 p)) − 1
        losses = {"source_loss": self.source_loss(batch, source.logits)}
        losses |= self.alignment_terms(batch, source, target, ramp)
        return Terms(losses, source.logits, {"ramp": ramp})

    def alignment_terms(
        self, batch: Batch, source: Outputs, target: Outputs, ramp: Tensor
    ) -> dict[str, Tensor]:
        domain = self.adversary(source.features, target.features, strength=ramp, training=True)
        return {"domain_loss": self.weight * domain}

    def default_optimizer(self) -> keras.Optimizer:
        return PaperSGD(InversePowerDecay(0.01))

    def get_config(self) -> Config:
        return super().get_config() | {
            "weight": self.weight,
            "ramp_steps": self.ramp_steps,
            "discriminator_width": self.discriminator_width,
        }
