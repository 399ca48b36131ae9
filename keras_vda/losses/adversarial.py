"""The domain-adversarial loss (Ganin et al., JMLR 2016)."""

from typing import Any, Self

import keras
from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable


@serializable
class GradientReversal(LossLayer):
    """The identity, with its gradient multiplied by −`strength`."""

    def call(self, inputs: Tensor, strength: Tensor = 1.0) -> Tensor:
        constant = ops.stop_gradient(inputs)
        return constant - strength * (inputs - constant)


@serializable
class DomainAdversarial(LossLayer):
    """A discriminator's loss at telling source from target, reversed on its way to the features.

    Minimising it trains the discriminator at full strength, and the features against it at the
    `strength` given in the call. Both domains count equally, whatever their sizes; the call
    also takes weights for their rows.

    >>> undecided = keras.layers.Dense(1, kernel_initializer="zeros")
    >>> loss = DomainAdversarial(undecided)(np.ones((2, 3)), np.zeros((4, 3)))
    >>> round(float(ops.stop_gradient(loss)), 4)  # log 2
    0.6931

    Args:
        discriminator: A layer that maps features to one logit a row, high for the source.
    """

    weights_depend_on_inputs = True

    def __init__(self, discriminator: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.discriminator = discriminator
        self.reversal = GradientReversal(dtype=self.dtype)

    def call(
        self,
        source: Tensor,
        target: Tensor,
        strength: Tensor = 1.0,
        training: bool | None = None,
        source_weights: Tensor = 1.0,
        target_weights: Tensor = 1.0,
    ) -> Tensor:
        # One batch for both domains, or batch norm would erase the difference between them.
        features = self.reversal(ops.concatenate([source, target]), strength=strength)
        logits = ops.cast(self.discriminator(features, training=training), self.dtype)
        count = ops.shape(source)[0]
        logits = ops.reshape(logits, (-1,))
        on_source = ops.mean(source_weights * ops.softplus(-logits[:count]))
        return (on_source + ops.mean(target_weights * ops.softplus(logits[count:]))) / 2

    def get_config(self) -> Config:
        discriminator = keras.saving.serialize_keras_object(self.discriminator)
        return super().get_config() | {"discriminator": discriminator}

    @classmethod
    def from_config(cls, config: Config) -> Self:
        discriminator = keras.saving.deserialize_keras_object(config["discriminator"])
        return cls(**config | {"discriminator": discriminator})
