"""What passes between a method and the model that trains it."""

from collections.abc import Callable
from typing import NamedTuple

import keras

from keras_vda.common import Tensor
from keras_vda.methods.conditional import Conditional


class Batch(NamedTuple):
    """What a method trains on. Target labels have no place in it."""

    source: Tensor
    labels: Tensor
    target: Tensor
    weights: Tensor | None = None  # of the source rows


class Outputs(NamedTuple):
    """A network's float32 outputs for one domain; `features` only if the method `uses_features`."""

    logits: Tensor
    features: Tensor | None = None


class Terms(NamedTuple):
    """A method's verdict on a batch."""

    losses: dict[str, Tensor | Conditional]  # summed, minimised and logged
    source_logits: Tensor  # for the compiled metrics
    monitors: dict[str, Tensor] = {}  # logged only
    # Each network's source and target, for regularizers; without them, those cost another pass.
    outputs: list[tuple[Outputs, Outputs]] = []


class Update(NamedTuple):
    """A further gradient step on the same batch, for some of the weights."""

    loss_terms: Callable[[Batch], Terms]
    weights: list[keras.Variable]
