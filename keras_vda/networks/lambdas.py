"""Copies and replaces `Lambda` layers, whose functions Keras saves by name or without globals."""

import inspect
from typing import Any

import keras

from keras_vda.backends.layers import layers_within
from keras_vda.common import Config, Tensor
from keras_vda.errors import InputError
from keras_vda.networks.graph import backwards, map_config, operations, rebuilt


def with_live_functions(config: Any, network: keras.Model) -> tuple[Any, Config]:
    """The network's config, and the custom objects that give its copy the same functions."""
    layers = list(layers_within(network))
    activations = [getattr(layer, "activation", None) for layer in layers]
    functions = {f.__name__: f for f in activations if inspect.isfunction(f) and _is_custom(f)}
    for layer in filter(_is_lambda, layers):
        if functions.setdefault(_key(layer.get_config()), layer.function) is not layer.function:
            raise ValueError(f"two different Lambda layers are both named {layer.name}.")

    def keyed(part: Config) -> Config:
        if part.get("class_name") == "Lambda" and _key(part["config"]) in functions:
            return part | {"config": part["config"] | {"function": _key(part["config"])}}
        return part

    return map_config(keyed, config), functions


def _key(config: Config) -> str:
    """With the layer's name, since every application has its own `preprocess_input`."""
    content = config["function"]["config"]
    content = content.get("code") if isinstance(content, dict) else content
    return f"{config['name']}/{content}"


def without_lambdas(network: keras.Model) -> keras.Model:
    """The built network, with its functions' own operations for the Lambdas that would not load."""

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Tensor:
        if operations(operation):
            operation = without_lambdas(operation)
        elif _would_not_load(operation) and not _takes_context(operation.function):
            try:
                return operation.function(args[0], **operation.arguments)
            except Exception:  # each backend's own functions refuse a symbolic tensor differently
                pass
        return operation(*args, **kwargs)

    return rebuilt(network, call) if any(map(_would_not_load, backwards(network))) else network


def check_loadable(backbone: keras.Model) -> None:
    """Refuse a backbone whose run would end with a model that nobody can load."""
    if layer := next(filter(_would_not_load, backwards(backbone)), None):
        raise InputError(
            f"A model with the backbone's Lambda layer {layer.name} could not be loaded again. "
            "Write its function in keras.ops, or use a layer such as Rescaling."
        )


def _is_lambda(operation: keras.Operation) -> bool:
    return type(operation) is keras.layers.Lambda


def _is_custom(function: Any) -> bool:
    return not function.__module__.startswith("keras.")


def _would_not_load(operation: keras.Operation) -> bool:
    """Registered functions load; others only if the reader supplies or trusts them."""
    if not _is_lambda(operation):
        return False
    if not inspect.isfunction(function := operation.function):
        return not hasattr(function, "get_config")
    return keras.saving.get_registered_object(keras.saving.get_registered_name(function)) is None


def _takes_context(function: Any) -> bool:
    return bool({"training", "mask"} & set(inspect.signature(function).parameters))
