"""Finds a network's layers, and gives them another `call` for one pass."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, ref

import keras

from keras_vda.common import Tensor

_found: WeakKeyDictionary[keras.Layer, dict[Any, list[ref[keras.Layer]]]] = WeakKeyDictionary()


def layers_within(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for child in getattr(layer, "layers", ()):
        yield from layers_within(child)


def layers_of_kind(part: object, kind: Any) -> Iterator[keras.Layer]:
    """By attributes, since only a model lists its layers."""
    seen, waiting, holders = set(), [part], (keras.Layer, dict, list, tuple)
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, kind):
            yield part
            continue
        content: Any = vars(part) if isinstance(part, keras.Layer) else part
        children = list(content.values() if isinstance(content, dict) else content)
        waiting += [x for x in reversed(children) if isinstance(x, holders) and x not in ({}, [])]


def known_layers(network: keras.Layer, kind: Any) -> list[keras.Layer]:
    """`layers_of_kind` as it first was. Walking a ResNet at every pass would cost 2 % of a step."""
    by_kind = _found.setdefault(network, {})
    if kind not in by_kind:
        by_kind[kind] = list(map(ref, layers_of_kind(network, kind)))
    return [layer for each in by_kind[kind] if (layer := each()) is not None]


@contextmanager
def bfloat16_products(network: keras.Layer) -> Iterator[None]:
    """For one pass, in its dense layers. The residual sums stay float32, which is more exact."""
    dense = known_layers(network, (keras.layers.Dense, keras.layers.EinsumDense))
    usual = {layer: layer.dtype_policy for layer in dense}
    for layer in dense:
        layer.dtype_policy = "mixed_bfloat16"
    try:
        yield
    finally:
        for layer, policy in usual.items():
            layer.dtype_policy = policy


@contextmanager
def replaced_call(layers: Collection[keras.Layer], call: Callable[..., Tensor]) -> Iterator[None]:
    """Only for the pass, so that the network saves and exports with Keras's own layers."""
    for layer in layers:
        vars(layer)["call"] = partial(call, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("call", None)  # another thread that predicts may have been first
