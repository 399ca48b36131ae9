"""Runs a Keras ResNet as plain PyTorch would.

On torch, Keras copies each convolution's input to another layout and back, and keeps every layer's
output until the model returns. Here activations stay channels-last, and go as soon as they can.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import keras
import torch
from keras import layers, ops
from torch.nn import functional

from keras_vda.backends.batch_norm import is_plain
from keras_vda.backends.layers import layers_within
from keras_vda.backends.torch.layout import store_by_filter
from keras_vda.common import Tensor

Sides = tuple[int, int]
SMALL_MAP = 64  # positions


class Step(NamedTuple):
    """One layer's call, with tensors by the `id` of their symbols.

    Attributes:
        in_place: Its last input may be overwritten: no other layer, and no gradient, needs it.
        is_replaced: The layer has been given a `call` of its own, which must run.
        padding: Rows and columns of zeros on each side, in place of a layer that added them.
        norm: The batch norm that follows a convolution, in place of a step of its own.
    """

    layer: keras.Layer
    inputs: list[int]
    output: int
    in_place: bool
    is_replaced: bool
    padding: Sides = (0, 0)
    norm: keras.Layer | None = None


# Reading the graph takes longer than a GPU needs for the pass. The key is which calls are replaced.
_plans: WeakKeyDictionary[keras.Model, dict[tuple[bool, ...], list[Step]]] = WeakKeyDictionary()


@contextmanager
def native_resnets(network: keras.Layer) -> Iterator[None]:
    """For one pass, and for each model within that consists of a ResNet's kinds of layer alone."""
    models = {each for each in layers_within(network) if isinstance(each, keras.Model)}
    switched = {model: steps for model in models if (steps := _known_steps(model))}
    for model, steps in switched.items():
        vars(model)["call"] = _runner(steps)
    try:
        yield
    finally:
        for model in switched:
            vars(model).pop("call", None)  # another thread that predicts may have been first


def _known_steps(model: keras.Model) -> list[Step]:
    plans = _plans.setdefault(model, {})
    if (replaced := tuple("call" in vars(each) for each in [model, *model.layers])) not in plans:
        plans[replaced] = _steps_of(model)
    return plans[replaced]


def _steps_of(model: keras.Model) -> list[Step]:
    is_graph = type(model).call is _functional_call() and "call" not in vars(model)
    if not is_graph or not isinstance(model.input, keras.KerasTensor):
        return []
    _, *own = model.layers
    if not own or not all(map(_is_supported, own)) or model.output is not own[-1].output:
        return []
    dtypes = {layer.compute_dtype for layer in own}
    if len(dtypes) > 1 or model.compute_dtype not in {*dtypes, "float32"}:
        return []
    inputs = [list(map(id, keras.tree.flatten(layer.input))) for layer in own]
    uses = Counter(each for given in inputs for each in given)
    made: dict[int, Any] = {id(model.input): None}
    steps = []
    for layer, given in zip(own, inputs, strict=True):
        if not made.keys() >= set(given):  # `input` is of a first call, which was in another graph
            return []
        in_place = uses[given[-1]] == 1 and made[given[-1]] in OVERWRITABLE
        steps.append(Step(layer, given, id(layer.output), in_place, "call" in vars(layer)))
        made[id(layer.output)] = type(layer)
    return _merged(steps, uses)


def _merged(steps: list[Step], uses: Counter[int]) -> list[Step]:
    """Each convolution takes in the padding before it, and the batch norm after it."""
    by_output: dict[int, Step] = {}
    for step in steps:
        before = by_output.get(step.inputs[0])
        if before and uses[before.output] == 1 and (both := _as_one(before, step)):
            del by_output[before.output]
            step = both
        by_output[step.output] = step
    return list(by_output.values())


def _as_one(first: Step, second: Step) -> Step | None:
    if first.is_replaced or second.is_replaced or first.norm:
        return None
    kinds = type(first.layer), type(second.layer)
    if kinds == (layers.Conv2D, layers.BatchNormalization):
        return first._replace(output=second.output, norm=second.layer)
    if kinds == (layers.ZeroPadding2D, layers.Conv2D):
        (top, bottom), (left, right) = first.layer.padding
        if (top, left) == (bottom, right):
            return second._replace(inputs=first.inputs, padding=(top, left))
    return None


def _is_supported(layer: keras.Layer) -> bool:
    if type(layer) not in KERNELS or layer.activity_regularizer or layer.output.ndim != 4:
        return False
    if getattr(layer, "data_format", "channels_last") != "channels_last":
        return False
    if isinstance(layer, layers.Conv2D):
        is_odd = all(side % 2 for side in layer.kernel_size)
        is_even_padding = layer.padding == "valid" or (is_odd and layer.strides == (1, 1))
        is_linear = layer.activation is keras.activations.linear
        return is_even_padding and is_linear and layer.dilation_rate == (1, 1)
    if isinstance(layer, layers.BatchNormalization):
        return "call" in vars(layer) or (is_plain(layer) and layer.axis in (-1, 3))
    if isinstance(layer, layers.Activation):
        return layer.activation is keras.activations.relu
    if isinstance(layer, layers.Add):
        return [each.shape for each in layer.input] == [layer.output.shape] * 2
    return not isinstance(layer, layers.MaxPooling2D) or layer.padding == "valid"


@cache
def _functional_call() -> Any:
    inputs = keras.Input((1,), name="inputs")
    return type(keras.Model(inputs, -inputs, name="any")).call


def _runner(steps: list[Step]) -> Callable[..., Tensor]:
    def call(inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        uses = Counter(each for step in steps for each in step.inputs)
        pixels = ops.cast(keras.tree.flatten(inputs)[0], steps[0].layer.compute_dtype)
        held = {steps[0].inputs[0]: pixels.permute(0, 3, 1, 2)}
        for step in steps:
            kernel = _by_keras if step.is_replaced else KERNELS[type(step.layer)]
            held[step.output] = kernel(step, training, *(held[each] for each in step.inputs))
            uses.subtract(step.inputs)
            held = {key: x for key, x in held.items() if uses[key] or key == step.output}
        return held[steps[-1].output].permute(0, 2, 3, 1)

    return call


def _by_keras(step: Step, training: bool | None, *inputs: Tensor) -> Tensor:
    given = [x.permute(0, 2, 3, 1) for x in inputs]
    return step.layer(given if len(given) > 1 else given[0], training=training).permute(0, 3, 1, 2)


def _convolve(step: Step, training: bool | None, x: Tensor) -> Tensor:
    layer, norm = step.layer, step.norm
    kernel = ops.convert_to_tensor(layer.kernel)
    if isinstance(kernel, torch.nn.Parameter) and kernel.requires_grad and torch.is_grad_enabled():
        store_by_filter(kernel)
    bias = ops.convert_to_tensor(layer.bias) if layer.use_bias else None
    if norm and not (training and norm.trainable):  # scaling the kernel saves a pass over the maps
        scale = norm.gamma.value * torch.rsqrt(norm.moving_variance.value + norm.epsilon)
        shift = (0 if bias is None else bias) - norm.moving_mean.value
        kernel, bias, norm = kernel * scale, norm.beta.value + shift * scale, None
    kernel, bias = kernel.to(x.dtype), None if bias is None else bias.to(x.dtype)
    own = [side // 2 * (layer.padding == "same") for side in layer.kernel_size]
    padding = [first + second for first, second in zip(own, step.padding, strict=True)]
    is_small = layer.kernel_size == (1, 1) or x.shape[2] * x.shape[3] <= SMALL_MAP
    trains_on_cpu = x.is_cpu and x.dtype == torch.bfloat16 and torch.is_grad_enabled()
    if is_small and trains_on_cpu and layer.groups == 1:
        # As a matrix product, its gradient is quicker than oneDNN's convolution makes it.
        patches = _patches(x.permute(0, 2, 3, 1), layer.kernel_size, layer.strides, padding)
        x = functional.linear(patches, kernel.flatten(0, 2).T, bias).permute(0, 3, 1, 2)
    else:
        kernel = kernel.permute(3, 2, 0, 1)
        x = functional.conv2d(x, kernel, bias, layer.strides, padding, groups=layer.groups)
    return _normalize(step._replace(layer=norm), training, x) if norm else x


def _patches(x: Tensor, size: Sides, strides: Sides, padding: list[int]) -> Tensor:
    """What the kernel covers at each position of channels-last maps, as one vector."""
    if any(padding):
        x = functional.pad(x, [0, 0, padding[1], padding[1], padding[0], padding[0]])
    rows, columns = (
        [slice(first, length - side + first + 1, stride) for first in range(side)]
        for length, side, stride in zip(x.shape[1:3], size, strides, strict=True)
    )
    shifted = [x[:, row, column] for row in rows for column in columns]
    return torch.cat(shifted, -1) if len(shifted) > 1 else shifted[0]


def _normalize(step: Step, training: bool | None, x: Tensor) -> Tensor:
    layer = step.layer
    weights = layer.gamma.value, layer.beta.value
    mean, variance = layer.moving_mean.value.data, layer.moving_variance.value.data
    if not (training and layer.trainable):
        # Copies, because a later pass may move the statistics before this one's gradient is taken.
        return functional.batch_norm(x, mean.clone(), variance.clone(), *weights, eps=layer.epsilon)
    if (count := x.numel() // x.shape[1]) == 1:  # torch refuses one value a channel
        return layers.BatchNormalization.call(layer, x.reshape(1, 1, 1, -1), True).reshape(x.shape)
    variance *= count / (count - 1)  # the kernel averages the unbiased one, and Keras the biased
    x = functional.batch_norm(x, mean, variance, *weights, True, 1 - layer.momentum, layer.epsilon)
    variance.data.mul_((count - 1) / count)  # `data` hides that from the gradient, which ignores it
    return x


def _add(step: Step, _: object, x: Tensor, y: Tensor) -> Tensor:
    return y.add_(x) if step.in_place else x + y


def _relu(step: Step, _: object, x: Tensor) -> Tensor:
    return functional.relu(x, step.in_place)


def _pad(step: Step, _: object, x: Tensor) -> Tensor:
    rows, columns = step.layer.padding
    return functional.pad(x, [*columns, *rows])


def _pool(step: Step, _: object, x: Tensor) -> Tensor:
    return functional.max_pool2d(x, step.layer.pool_size, step.layer.strides)


KERNELS: dict[type, Callable[..., Tensor]] = {
    layers.Conv2D: _convolve,
    layers.BatchNormalization: _normalize,
    layers.Add: _add,
    layers.Activation: _relu,
    layers.ZeroPadding2D: _pad,
    layers.MaxPooling2D: _pool,
}
OVERWRITABLE = (layers.Conv2D, layers.BatchNormalization, layers.Add)  # their outputs
