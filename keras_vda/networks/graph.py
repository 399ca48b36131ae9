"""Walks, splits and rebuilds the graph of a Sequential or functional model."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from keras_vda.common import Config, Tensor


def operations(part: keras.Operation) -> list[keras.Operation]:
    """In the order of their calls. A layer or a subclassed model shows none."""
    if isinstance(part, keras.Sequential):
        return part.layers
    found = part.operations if isinstance(part, keras.Function) else []
    return [each for each in found if not isinstance(each, keras.layers.InputLayer)]


def backwards(part: keras.Operation) -> Iterator[keras.Operation]:
    """The operations at every depth, from the last."""
    if not (inner := operations(part)):
        yield part
    for each in reversed(inner):
        yield from backwards(each)


def is_learnt(operation: keras.Operation) -> bool:
    """Whether it has weights, other than a normalisation's."""
    is_normalization = type(operation).__name__.endswith("Normalization")
    return bool(getattr(operation, "weights", None)) and not is_normalization


def split(network: keras.Model) -> tuple[list[keras.Operation], list[keras.Operation]]:
    """The built network as two chains, the second from its last learnt layer on.

    That chain starts with a model instead if the model is subclassed, or ends by merging branches.
    """
    body = [network]
    head: list[keras.Operation] = []
    while body and not (head and (is_learnt(head[0]) or isinstance(head[0], keras.Model))):
        last = body.pop()
        if parts := _last_apart(last):
            body += parts
        else:
            head.insert(0, last)
    return body, head


def _last_apart(part: keras.Operation) -> list[keras.Operation]:
    if isinstance(part, keras.Sequential) or not operations(part):
        return operations(part)
    calls = []

    def record(operation: keras.Operation, *args: Any, **kwargs: Any) -> Tensor:
        calls.append((operation, keras.tree.flatten([args, kwargs])))
        return operation(*args, **kwargs)

    # A layer's own `input` is that of its first call, which may be in another graph.
    inputs = rebuilt(part, record).input
    last, arguments = calls[-1]
    tensors = [each for each in arguments if isinstance(each, keras.KerasTensor)]
    has_operands = not isinstance(last, keras.Layer) and len(arguments) > 1
    if len(tensors) > 1 or has_operands or len(part.outputs) > 1:
        return []
    return [keras.Model(inputs, tensors[0]), last] if len(calls) > 1 else [last]


def chain(steps: Sequence[Any], x: Tensor, training: bool | None = None) -> Tensor:
    mode = {} if training is None else {"training": training}  # a graph would keep even a None
    for step in steps:
        x = step(x, **mode) if isinstance(step, keras.Layer) else step(x)
    return x


def rebuilt(model: keras.Model, call: Callable[..., Tensor]) -> keras.Model:
    """A functional model on the same layers, in which `call(operation, ...)` makes each call."""
    if isinstance(model, keras.Sequential):
        x = inputs = new_inputs(model)
        for layer in model.layers:
            x = call(layer, x)
        return keras.Model(inputs, x, name=model.name)
    plain = keras.Model(model.input, model.output, name=model.name)  # a subclass, or compiled
    return keras.models.clone_model(plain, clone_function=lambda layer: layer, call_function=call)


def new_inputs(model: keras.Model) -> Tensor:
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in model.inputs]
    return inputs[0] if len(inputs) == 1 else keras.tree.pack_sequence_as(model.input, inputs)


def map_config(change: Callable[[Config], Config], part: Any) -> Any:
    """A serialised network with `change` applied to each of its dicts, from the outside in."""
    if isinstance(part, dict):
        return {key: map_config(change, value) for key, value in change(part).items()}
    if type(part) in (list, tuple):
        return type(part)(map_config(change, each) for each in part)
    return part
