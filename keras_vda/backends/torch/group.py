"""Makes a step in torch's process group equal to a step on one device.

As on TensorFlow, each process computes the same losses from the global batch, and only the passes
through the networks are divided. `DistributedDataParallel` alone would compute class confusion and
FixBi's thresholds from each process's rows, and `SyncBatchNorm` takes no Keras layer.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import Any
from weakref import WeakSet

import keras
import torch
from keras.layers import BatchNormalization
from torch import distributed

from keras_vda.backends.batch_norm import batch_norms
from keras_vda.backends.layers import replaced_call
from keras_vda.common import Array, Tensor
from keras_vda.errors import InputError
from keras_vda_launcher.cluster import RENDEZVOUS

_broadcast: WeakSet[keras.Model] = WeakSet()
_alone = ContextVar("alone", default=False)
_stepping: list[keras.Model] = []  # not a ContextVar: a GPU's backward pass has its own thread


def process_count() -> int:
    is_joined = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_joined and not is_alone() else 1


def is_alone() -> bool:
    return _alone.get()


@contextmanager
def alone() -> Iterator[None]:
    """For steps that this process takes without the others."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def is_stepping() -> bool:
    return bool(_stepping)


@contextmanager
def stepping(model: keras.Model) -> Iterator[None]:
    """For a step of all processes. Before a model's first, all take the weights of process 0."""
    if model not in _broadcast:
        for variable in model.variables:
            value = variable.value.detach().contiguous()  # a trained kernel is stored transposed
            distributed.broadcast(value, 0)
            variable.value.detach().copy_(value)
        _broadcast.add(model)
    _stepping.append(model)
    try:
        yield
    finally:
        _stepping.pop()


def gathered(rows: Tensor) -> Tensor:
    """Those of all processes, which must have equally many. No gradient passes."""
    own = keras.ops.convert_to_tensor(rows).contiguous()
    parts = [torch.empty_like(own) for _ in range(process_count())]
    distributed.all_gather(parts, own)
    return torch.cat(parts)


def average(gradients: list[Tensor]) -> None:
    """Over the processes, in place and in one message."""
    present = [gradient for gradient in gradients if gradient is not None]
    joined = torch.cat([gradient.flatten() for gradient in present]) / process_count()
    distributed.all_reduce(joined)
    means = joined.split([gradient.numel() for gradient in present])
    for gradient, mean in zip(present, means, strict=True):
        gradient.copy_(mean.view(gradient.shape))


def divided_pass(
    forward: Callable[[Tensor], Tensor], network: keras.Layer, inputs: Tensor
) -> Tensor:
    total, own = len(keras.tree.flatten(inputs)[0]), distributed.get_rank()
    first, end = (place * total // process_count() for place in (own, own + 1))

    def joined(rows: Tensor) -> Tensor:
        padding = [0, 0] * (rows.ndim - 1) + [first, total - end]
        return _Sum.apply(torch.nn.functional.pad(rows, padding))

    with _synchronized_batch_norm(network):
        outputs = forward(keras.tree.map_structure(lambda x: x[first:end], inputs))
    return keras.tree.map_structure(joined, outputs)


class _Sum(torch.autograd.Function):
    """Over the processes. So is its gradient."""

    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


def _synchronized_batch_norm(network: keras.Layer) -> AbstractContextManager[None]:
    """Keras's `synchronized` does nothing on torch."""
    switched = {layer for layer in batch_norms(network) if layer.trainable}
    for layer in switched:
        if layer.renorm or type(layer).call is not BatchNormalization.call:
            raise InputError(
                f"Several torch processes cannot share the statistics of {layer.name}. Use a plain "
                "BatchNormalization without renorm, or one process."
            )
    return replaced_call(switched, _synchronized_call)


def _synchronized_call(
    layer: keras.Layer, inputs: Tensor, training: bool | None = None, mask: Tensor = None
) -> Tensor:
    if not training:
        return BatchNormalization.call(layer, inputs, training, mask)

    def mean_of(values: Tensor) -> Tensor:
        rows = values.flatten(0, -2) if mask is None else values[mask.bool()]
        sums = _Sum.apply(torch.cat([rows.sum(0), rows.new_tensor([len(rows)])]))
        return sums[:-1] / sums[-1].clamp(min=1)

    values = inputs.float().movedim(layer.axis, -1)
    mean = mean_of(values)
    centered = values - mean
    variance = mean_of(centered.square())
    for moving, value in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(moving * layer.momentum + value.detach() * (1 - layer.momentum))
    scale = torch.rsqrt(variance + layer.epsilon) * (layer.gamma.value if layer.scale else 1)
    outputs = centered * scale + (layer.beta.value if layer.center else 0)
    return keras.ops.cast(outputs.movedim(-1, layer.axis), layer.compute_dtype)


class TorchEngine:
    local_devices = 1

    def __init__(self) -> None:
        self.kind = "GPU" if torch.cuda.is_available() else "CPU"
        self.process, self.devices = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if self.kind == "GPU":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        if RENDEZVOUS in os.environ:  # then all share this machine's cores
            torch.set_num_threads(max(1, torch.get_num_threads() // self.devices))
        distributed.init_process_group(
            "nccl" if self.kind == "GPU" else "gloo",
            os.environ.get(RENDEZVOUS),
            rank=self.process,
            world_size=self.devices,
        )
        atexit.register(distributed.destroy_process_group)
        # Workers wait in this group while the chief works alone. It notices a process that is gone.
        self._messages = distributed.new_group(backend="gloo", timeout=timedelta(days=1))

    def creating(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def fitting(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def summed(self, numbers: Array) -> Array:
        total = torch.tensor(numbers)
        torch.distributed.all_reduce(total, group=self._messages)
        return total.numpy()

    def predictor(self, model: keras.Model) -> Callable[[Array], Array]:
        return lambda rows: gathered(model.predict_on_batch(rows).astype("float32")).cpu().numpy()
