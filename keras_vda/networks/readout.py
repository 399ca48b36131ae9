"""Runs a user's network for its logits and features, whatever it takes and whatever it ends in."""

from typing import Any

import keras
from keras import ops

from keras_vda.backends import backend
from keras_vda.common import Tensor
from keras_vda.errors import InputError
from keras_vda.networks.graph import chain
from keras_vda.networks.probing import probed_activation
from keras_vda.networks.signature import conformed, symbolic_rows
from keras_vda.networks.surgery import FeatureTap, chain_tap, last_layer
from keras_vda.networks.tops import INVERSES, take_apart


class Readout:
    """Gives one float32 logit for each class. A single unit stands for two classes.

    Args:
        network: It is built if need be, and otherwise left as it is.
        shape: Of a batch of its inputs.
        with_features: Prepare `features_and_logits`.

    Attributes:
        units: The width of the network's own output.
    """

    def __init__(self, network: keras.Model, shape: Any, with_features: bool = False) -> None:
        self.network = network
        self._rows = conformed(network, symbolic_rows(network, shape))
        with backend.outside_trace():
            outputs = network(self._rows)
        if not isinstance(outputs, keras.KerasTensor) or outputs.ndim != 2:
            raise InputError(
                "The network must return one tensor, with a row for each sample and a column for "
                f"each class; got {outputs}."
            )
        self.units: int = outputs.shape[1]
        self._parts = take_apart(network, self._rows)
        self._to_undo = None if self._parts.is_removed else self._parts.activation
        if with_features:
            self.features_and_logits = self._tap()

    def logits(self, inputs: Tensor, training: bool | None) -> Tensor:
        steps = [*self._parts.body, *self._parts.head]
        return self._as_logits(chain(steps, self._own(inputs), training), self._to_undo)

    def _tap(self) -> FeatureTap:
        """As `feature_tap`, with the features as float32 vectors."""
        first, *rest = self._parts.head
        inner = chain_tap([*self._parts.body, first])

        def raw(x: Tensor, training: bool | None) -> tuple[Tensor, Tensor]:
            features, x = inner(x, training)
            return features, chain(rest, x, training)

        to_undo = self._to_undo
        if to_undo and hasattr(first, "features_and_logits"):  # which may differ from its `call`
            to_undo = probed_activation(lambda x: raw(x, False)[1], self.network, self._rows)

        def tap(inputs: Tensor, training: bool | None) -> tuple[Tensor, Tensor]:
            features, outputs = raw(self._own(inputs), training)
            features = ops.cast(features, "float32")
            if positions := tuple(range(1, len(features.shape) - 1)):
                features = ops.mean(features, axis=positions)
            return features, self._as_logits(outputs, to_undo)

        return tap

    @property
    def last_layer(self) -> keras.Layer:
        """The one that classifies the features."""
        return last_layer(self._parts.head[0])

    def _own(self, inputs: Tensor) -> Tensor:
        return backend.protected(conformed(self.network, inputs))

    def _as_logits(self, outputs: Tensor, activation: str | None) -> Tensor:
        logits = INVERSES[activation](ops.cast(outputs, "float32"))
        return ops.concatenate([ops.zeros_like(logits), logits], 1) if self.units == 1 else logits
