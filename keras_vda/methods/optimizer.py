"""The papers' optimiser and learning-rate schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from keras_vda.common import Config, Tensor, serializable
from keras_vda.distribution.replicas import evenly_shared, replica_count


@serializable
class InversePowerDecay(keras.optimizers.schedules.LearningRateSchedule):
    """rate(t) = initial_rate × (1 + decay × t)^−power."""

    def __init__(self, initial_rate: float, decay: float = 1e-3, power: float = 0.75) -> None:
        self.initial_rate = initial_rate
        self.decay = decay
        self.power = power

    def __call__(self, step: Tensor) -> Tensor:
        growth = 1.0 + self.decay * ops.cast(step, "float32")
        return self.initial_rate * ops.power(growth, -self.power)

    def get_config(self) -> Config:
        return {"initial_rate": self.initial_rate, "decay": self.decay, "power": self.power}


@dataclass
class _Trained:
    """Holds the model's variables where Keras will not take them for the optimiser's own."""

    variables: list[keras.Variable]


@serializable
class PaperSGD(keras.optimizers.SGD):
    """SGD with PyTorch's coupled weight decay, and a lower rate for a `Classifier`'s backbone.

    Keras's `weight_decay` bypasses the momentum, which makes the same number ten times weaker.

    Args:
        learning_rate: The rate, or schedule, of everything but the backbone.
        momentum: As in `keras.optimizers.SGD`.
        nesterov: As in `keras.optimizers.SGD`.
        coupled_decay: This multiple of each weight is added to its gradient.
        backbone_rate: The backbone's rate as a share of `learning_rate`.
        clip_norm: A limit on the joint norm of the gradients, before the decay and the rates.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.9,
        nesterov: bool = True,
        coupled_decay: float = 1e-3,
        backbone_rate: float = 0.1,
        clip_norm: float | None = None,
        name: str = "paper_sgd",
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, momentum, nesterov, name=name, **kwargs)
        self.coupled_decay = coupled_decay
        self.backbone_rate = backbone_rate
        self.clip_norm = clip_norm
        self._trained = _Trained([])

    def build(self, variables: Sequence[keras.Variable]) -> None:
        self._trained.variables = list(variables)
        super().build(variables)

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        variables = self._trained.variables if trainable_variables is None else trainable_variables
        grads = [None if grad is None else ops.convert_to_tensor(grad) for grad in grads]
        # Keras divides by the static loss scale only after this method.
        # Likewise, it sums the replicas' gradients only then, so each adds its share of the decay.
        scale = (self.loss_scale_factor or 1.0) / replica_count()
        if self.clip_norm is not None:
            grads = _clipped(evenly_shared(grads), self.clip_norm * scale)
        grads = [self._adjusted(g, v, scale) for g, v in zip(grads, variables, strict=True)]
        super().apply(grads, trainable_variables)

    def _adjusted(self, gradient: Tensor, variable: keras.Variable, scale: float) -> Tensor:
        if gradient is None:
            return None
        gradient = gradient + self.coupled_decay * scale * variable
        # SGD is linear in the gradient, so scaling that is the same as scaling the rate.
        return gradient * self.backbone_rate if hasattr(variable, "in_backbone") else gradient

    def get_config(self) -> Config:
        return super().get_config() | {
            "coupled_decay": self.coupled_decay,
            "backbone_rate": self.backbone_rate,
            "clip_norm": self.clip_norm,
        }


def _clipped(grads: list[Tensor], limit: float) -> list[Tensor]:
    norm = ops.sqrt(sum(ops.sum(ops.square(grad)) for grad in grads if grad is not None))
    factor = limit / ops.maximum(norm, limit)
    return [None if grad is None else grad * factor for grad in grads]
