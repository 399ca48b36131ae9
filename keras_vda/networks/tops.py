"""Finds the softmax, log-softmax or sigmoid that a network ends in, and undoes it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_vda.common import Tensor
from keras_vda.errors import InputError
from keras_vda.losses.base import log_odds, safe_log
from keras_vda.networks.graph import backwards, chain, is_learnt, new_inputs, split
from keras_vda.networks.probing import probed_activation

# From each final activation's outputs back to logits.
INVERSES: dict[str | None, Callable[[Tensor], Tensor]] = {
    "softmax": safe_log,
    "sigmoid": log_odds,
    "logsoftmax": lambda x: x,
    None: lambda x: x,
}
# As `_function_of` names them. The first leave a prediction's values as they are.
NEUTRAL = {"linear", "identity", "dropout", "gaussiandropout", "alphadropout", "gaussiannoise"}
NEUTRAL |= {"flatten", "reshape", "squeeze", "expanddims", "cast"}
SUSPECT = {*INVERSES, "exp", "hardsigmoid", "sparsemax", "torchmodulewrapper"}
SUSPECT |= {"jaxlayer", "flaxlayer", "tfsmlayer", "pipeline", "timedistributed"}


class Parts(NamedTuple):
    """A network as chains of calls: `body` gives the features, and `head` goes on from them.

    Attributes:
        activation: What the network ends in.
        is_removed: Whether `head` stops before that activation.
    """

    body: list[Any]
    head: list[Any]
    activation: str | None = None
    is_removed: bool = False


def take_apart(network: keras.Model, rows: Tensor) -> Parts:
    """A network that returns logits stays whole. `rows` are symbolic inputs that it has run on."""
    if not _may_have_top(network):
        return Parts([], [network])
    parts = _by_graph(network, rows)
    if parts.is_removed:
        return parts
    activation = probed_activation(lambda x: network(x, training=False), network, rows)
    return parts._replace(activation=activation) if activation else Parts([], [network])


def without_top(backbone: keras.Model) -> keras.Model:
    """The backbone up to its classifier, if it was built with one, as by `include_top=True`."""
    inputs = new_inputs(backbone)
    parts = take_apart(backbone, inputs)
    if parts.activation and isinstance(parts.head[0], keras.Model):
        parts = _opened(parts, inputs)
    # Features may well stay within 0–1, so only the graph can show that a sigmoid is a top.
    if not parts.activation or (parts.activation == "sigmoid" and not parts.is_removed):
        return backbone
    if is_learnt(parts.head[0]) and not isinstance(parts.head[0], keras.Model):
        features = chain(parts.body, inputs)
    elif parts.is_removed:
        features = chain([*parts.body, *parts.head], inputs)
    else:
        raise InputError(
            f"The backbone {backbone.name} ends in a {parts.activation} that cannot be taken off. "
            "Build it without its classifier, as with include_top=False, to return features."
        )
    return keras.Model(inputs, keras.layers.Identity()(features), name=backbone.name)


def _opened(parts: Parts, inputs: Tensor) -> Parts:
    """A subclassed model's `call` makes a graph when it is run on symbolic tensors."""
    try:
        outputs = chain(parts.head[1:], parts.head[0].call(chain(parts.body, inputs)))
        graph = keras.Model(inputs, outputs)
    except Exception:  # each backend's own functions refuse such tensors in their own way
        return parts
    opened = take_apart(graph, inputs)
    return opened if opened.activation else parts


def _may_have_top(network: keras.Model) -> bool:
    for operation in backwards(network):
        if _function_of(operation) in SUSPECT:
            return True
        if is_learnt(operation):
            break
    return False


def _by_graph(network: keras.Model, rows: Tensor) -> Parts:
    body, head = split(network)
    kept = list(head)
    while len(kept) > 1 and _function_of(kept[-1]) in NEUTRAL:
        kept.pop()
    last = kept[-1]
    activation = _function_of(last)
    if activation and activation in INVERSES:
        shape, axis = chain([*body, *kept], rows).shape, getattr(last, "axis", -1)
        # Several groups of classes, or a map of them, are not one distribution.
        if isinstance(axis, int) and math.prod(n or 0 for n in shape[1:]) == shape[axis]:
            kept[-1:] = [_PreActivation(last)] if is_learnt(last) else []
            return Parts(body, [*kept, _flattened], activation, is_removed=True)
    return Parts(body, head)


def _function_of(operation: keras.Operation) -> str | None:
    """The name of what it applies last; None if that is the user's own code."""
    applied: Any = type(operation)
    if _is_from_keras(applied):
        if isinstance(operation, keras.layers.Lambda):
            applied = None if operation.arguments else operation.function
        elif not isinstance(operation, keras.Model):
            applied = getattr(operation, "activation", None) or applied
    name = getattr(applied, "__name__", "") if _is_from_keras(applied) else ""
    return name.lower().replace("_", "") or None


def _is_from_keras(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith(("keras.", "keras_hub."))


def _flattened(x: Tensor) -> Tensor:
    return x if len(x.shape) == 2 else ops.reshape(x, (-1, math.prod(x.shape[1:])))


class _PreActivation(keras.Layer):
    """Calls a layer without its activation, and leaves it as the user made it."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(autocast=False, name=f"{layer.name}_logits")
        self.layer = layer
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        activation, self.layer.activation = self.layer.activation, keras.activations.linear
        try:
            return self.layer(inputs)
        finally:
            self.layer.activation = activation
