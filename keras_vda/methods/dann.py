"""Domain-Adversarial Training of Neural Networks (Ganin et al., JMLR 2016)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Tensor
from keras_vda.errors import check_count, check_number
from keras_vda.losses import DomainAdversarial
from keras_vda.methods.base import Method
from keras_vda.methods.optimizer import InversePowerDecay, PaperSGD
from keras_vda.methods.terms import Batch, Outputs, Terms
from keras_vda.networks import build_discriminator
from keras_vda.saving import serializable


@serializable
class DANN(Method):
    """Learns features from which a discriminator cannot tell the domain.

    Args:
        network: A Keras model, as in `Method`. Its features are what enters its last layer.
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
        ramp = self.ramp()
        losses = {"source_loss": self.source_loss(batch, source.logits)}
        losses |= self.alignment_terms(batch, source, target, ramp)
        return Terms(losses, source.logits, {"ramp": ramp}, [(source, target)])

    def ramp(self) -> Tensor:
        return warm_start(self.step, self.ramp_steps)

    def alignment_terms(
        self, batch: Batch, source: Outputs, target: Outputs, ramp: Tensor
    ) -> dict[str, Tensor]:
        domain = self.adversary(source.features, target.features, strength=ramp, training=True)
        return {"domain_loss": self.weight * domain}

    def default_optimizer(self) -> keras.Optimizer:
        return PaperSGD(InversePowerDecay(0.01))


def warm_start(step: Tensor, ramp_steps: int) -> Tensor:
    """The paper's 2 / (1 + exp(−10 p)) − 1."""
    return ops.tanh(5.0 * ops.cast(step, "float32") / ramp_steps)
