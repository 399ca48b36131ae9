"""Looks inside, and copies, a user's network."""

import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import keras

from keras_vda.backends.layers import layers_within
from keras_vda.common import Config, Tensor
from keras_vda.errors import InputError
from keras_vda.networks.graph import chain, map_config
from keras_vda.networks.lambdas import with_live_functions

FeatureTap: TypeAlias = Callable[[Tensor, bool | None], tuple[Tensor, Tensor]]


def feature_tap(network: keras.Model) -> FeatureTap:
    """A function of (inputs, training) that returns what enters the last layer, and the logits."""
    if hasattr(network, "features_and_logits"):
        return lambda x, training: network.features_and_logits(x, training=training)
    if isinstance(network, keras.Sequential):
        return chain_tap(network.layers)
    if isinstance(network.layers[-1], keras.layers.Dense):
        # A subclassed model has no graph, and a shared layer may report another graph's input.
        with suppress(AttributeError, ValueError):
            tapped = keras.Model(network.input, [network.layers[-1].input, network.output])
            return lambda x, training: tuple(tapped(x, training=training))
    warnings.warn(
        f"Cannot find the features of {network.name}, so its logits are aligned instead. Give it a "
        "method `features_and_logits(inputs, training)`, or end it with a Dense layer.",
        stacklevel=2,
    )
    return lambda x, training: (network(x, training=training),) * 2


def chain_tap(steps: Sequence[Any]) -> FeatureTap:
    """As `feature_tap`, for calls that follow one another."""
    *body, last = steps
    last_tap = feature_tap(last) if isinstance(last, keras.Model) else None

    def tap(x: Tensor, training: bool | None) -> tuple[Tensor, Tensor]:
        x = chain(body, x, training)
        return last_tap(x, training) if last_tap else (x, chain([last], x, training))

    return tap


def clone(network: keras.Model, policy: str | None = None) -> keras.Model:
    """An uncompiled copy of `network` with equal weights and nothing shared.

    Args:
        policy: A dtype policy, such as `"mixed_bfloat16"`, for all of the copy's layers.
    """
    classes = {type(layer).__name__: type(layer) for layer in layers_within(network)}
    try:
        # While a model loads, Keras would answer an id with the object of an earlier copy.
        config = config_without(network, {"shared_object_id", "compile_config"})
        config = map_config(partial(_with_policy, policy), config) if policy else config
        config, functions = with_live_functions(config, network)
        # The description comes from a live object, so any code in it is the caller's own.
        copy = keras.saving.deserialize_keras_object(config, classes | functions, safe_mode=False)
        for new, old in zip(copy.weights, network.weights, strict=True):
            new.assign(old.numpy())
            new.trainable = old.trainable
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot copy the network {network.name}: like a model to be saved, it needs a working "
            f"`get_config`. Keras says: {error}"
        ) from error
    return copy


def config_without(network: keras.Model, keys: Container[str]) -> Any:
    """The serialised network, less these keys at every depth."""
    config = keras.saving.serialize_keras_object(network)
    return map_config(lambda part: {k: v for k, v in part.items() if k not in keys}, config)


def without_names(part: Any, places: Mapping[str, int] = {}) -> Any:
    """A serialised network whose wiring refers to each layer by its place in its model."""
    if isinstance(part, dict):
        if "input_layers" in part:
            places = {layer["name"]: place for place, layer in enumerate(part["layers"])}
        return {key: without_names(value, places) for key, value in part.items() if key != "name"}
    if type(part) in (list, tuple):
        return [
            places.get(each, each) if isinstance(each, str) else without_names(each, places)
            for each in part
        ]
    return part


def _with_policy(policy: str, part: Config) -> Config:
    if part.get("class_name") == "DTypePolicy" and "float" in part["config"]["name"]:
        return part | {"config": {"name": policy}}
    return part


def policies_within(network: keras.Layer) -> set[str]:
    return {layer.dtype_policy.name for layer in layers_within(network)}


def last_layer(network: keras.Layer) -> keras.Layer:
    return last_layer(network.layers[-1]) if isinstance(network, keras.Model) else network
