"""The papers' optimiser and learning-rate schedule."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import ops

from keras_vda.backends import backend
from keras_vda.common import Config, Tensor
from keras_vda.saving import serializable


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
class _Untracked:
    """Holds variables where Keras will not take them for the optimiser's own."""

    trained: list[keras.Variable] = field(default_factory=list)
    set_rate: keras.Variable | None = None  # replaces a schedule once it is not negative
    is_rate_set: bool = False


# On torch, Keras swaps SGD for a class that updates all weights at once, but not its subclasses.
_BackendSGD: Any = type(keras.optimizers.SGD.__new__(keras.optimizers.SGD))


@serializable
class PaperSGD(_BackendSGD):
    """SGD with PyTorch's coupled weight decay, and a lower rate for a `Classifier`'s backbone.

    Keras's `weight_decay` bypasses the momentum, which makes the same number ten times weaker.

    Args:
        learning_rate: The rate, or schedule, of everything but the backbone. Setting a number, as
            `ReduceLROnPlateau` and `LearningRateScheduler` do, ends a schedule.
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
        self._held = _Untracked()
        if isinstance(learning_rate, keras.optimizers.schedules.LearningRateSchedule):
            self._held.set_rate = keras.Variable(
                -1.0,
                dtype="float32",
                trainable=False,
                aggregation="only_first_replica",
                name="set_rate",
            )

    @property
    def learning_rate(self) -> Tensor:
        if self._held.set_rate is None:
            return super().learning_rate
        set_rate = ops.convert_to_tensor(self._held.set_rate)
        return ops.where(set_rate < 0, super().learning_rate, set_rate)

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if self._held.set_rate is not None:
            self._held.set_rate.assign(-1.0 if callable(rate) else rate)
            self._held.is_rate_set = not callable(rate)
        if self._held.set_rate is None or callable(rate):
            _BackendSGD.learning_rate.fset(self, rate)

    @property
    def variables(self) -> list[keras.Variable]:
        """A rate is part of the state only once it is set. JAX then compiles the step again."""
        return super().variables + [self._held.set_rate] * self._held.is_rate_set

    def load_own_variables(self, store: Any) -> None:
        self.expect_variables(len(store.keys()))
        super().load_own_variables(store)

    def expect_variables(self, count: int) -> None:
        """Prepare to load a state, whose size tells whether its rate was set."""
        if self._held.set_rate is not None:
            self._held.set_rate.assign(-1.0)
            self._held.is_rate_set = count == len(super().variables) + 1

    def build(self, variables: Sequence[keras.Variable]) -> None:
        self._held.trained = list(variables)
        super().build(variables)

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        variables = self._held.trained if trainable_variables is None else trainable_variables
        grads = [None if grad is None else ops.convert_to_tensor(grad) for grad in grads]
        # Keras divides by the static loss scale only after this method.
        # Likewise, it sums the replicas' gradients only then, so each adds its share of the decay.
        scale = (self.loss_scale_factor or 1.0) / backend.replica_count()
        if self.clip_norm is not None:
            grads = _clipped(backend.evenly_shared(grads), self.clip_norm * scale)
        pairs = [(g, v) for g, v in zip(grads, variables, strict=True) if g is not None]
        # SGD is linear in the gradient, so scaling that is the same as scaling the rate.
        rates = [self.backbone_rate if hasattr(v, "in_backbone") else 1.0 for _, v in pairs]
        adjusted = iter(backend.decayed(pairs, self.coupled_decay * scale, rates))
        super().apply([g if g is None else next(adjusted) for g in grads], trainable_variables)

    def get_config(self) -> Config:
        return super().get_config() | {
            "coupled_decay": self.coupled_decay,
            "backbone_rate": self.backbone_rate,
            "clip_norm": self.clip_norm,
        }


@serializable
class LossScaledPaperSGD(keras.optimizers.LossScaleOptimizer):
    """Keras loads this state, which includes the inner optimiser's, before that one's own."""

    def load_own_variables(self, store: Any) -> None:
        own = len(self.variables) - len(self.inner_optimizer.variables)
        self.inner_optimizer.expect_variables(len(store.keys()) - own)
        super().load_own_variables(store)


def loss_scaled(optimizer: keras.Optimizer) -> keras.Optimizer:
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return optimizer
    if isinstance(optimizer, PaperSGD):
        return LossScaledPaperSGD(optimizer)
    return keras.optimizers.LossScaleOptimizer(optimizer)


def _clipped(grads: list[Tensor], limit: float) -> list[Tensor]:
    norm = ops.sqrt(sum(ops.sum(ops.square(grad)) for grad in grads if grad is not None))
    factor = limit / ops.maximum(norm, limit)
    return [None if grad is None else grad * factor for grad in grads]
