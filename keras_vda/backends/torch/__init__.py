"""torch. It compiles nothing by default, so it gains most from fused kernels."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import keras
import torch
from keras import ops
from torch.backends import cuda, cudnn

from keras_vda.backends.base import Backend, Device, Record, Updates
from keras_vda.backends.batch_norm import fused_batch_norm
from keras_vda.backends.engine import ONE_FOR_EACH_DEVICE, Engine
from keras_vda.backends.torch import group
from keras_vda.backends.torch.dense import fused_dense
from keras_vda.backends.torch.layout import match_layouts
from keras_vda.backends.torch.recomputing import recomputed_if_large
from keras_vda.backends.torch.resnets import native_resnets
from keras_vda.common import Tensor
from keras_vda.errors import InputError
from keras_vda_launcher.cluster import by_torchrun


class Torch(Backend):
    # No compiler frees a transformer's stage outputs, which also fragment the heap.
    images_on_cpu = images_in_bfloat16 = 8
    compiles = False
    alone = staticmethod(group.alone)
    recomputed_if_large = staticmethod(recomputed_if_large)

    def train_step(self, model: keras.Model, updates: Updates, record: Record, *batch: Any) -> Any:
        (data,), details, in_group = batch, [], self.process_group()[1] > 1
        if in_group:
            data = keras.tree.map_structure(group.gathered, data, none_is_leaf=False)
        with group.stepping(model) if in_group else nullcontext():
            for objective, weights in updates:
                loss, found = objective(data)
                model.zero_grad()  # any earlier, and glibc gives the heap back at each step
                model.optimizer.scale_loss(loss).backward()
                gradients = [weight.value.grad for weight in weights]
                with torch.no_grad():
                    if in_group:
                        group.average(gradients)
                    if not torch.compiler.is_compiling():
                        match_layouts(model.optimizer, weights)
                    model.optimizer.apply(gradients, weights)
                details.append(found)
        with torch.no_grad():
            return record(data, details)

    def groups_steps(self, in_cluster: bool) -> bool:
        return False

    @contextmanager
    def _kernels(self, network: keras.Layer, training: bool) -> Iterator[None]:
        with ExitStack() as stack:
            if not torch.compiler.is_compiling():
                stack.enter_context(fused_dense(network))
                stack.enter_context(native_resnets(network))
                if training:
                    stack.enter_context(fused_batch_norm(network, _batch_norm))
            yield

    def decayed(
        self, pairs: list[tuple[Tensor, keras.Variable]], decay: float, rates: list[float]
    ) -> list[Tensor]:
        """In two calls for all the weights."""
        if not pairs:
            return []
        with torch.no_grad():
            weights = [weight.value for _, weight in pairs]
            sums = torch._foreach_add([grad for grad, _ in pairs], weights, alpha=decay)
            if set(rates) != {1}:
                torch._foreach_mul_(sums, rates)
        return list(sums)

    def protected(self, inputs: Tensor) -> Tensor:
        """`preprocess_input` divides in place, and a step may use a batch again."""
        return keras.tree.map_structure(ops.copy, inputs)

    def eigenvectors(self, matrix: Tensor) -> Tensor:
        if not matrix.is_mps:
            return super().eigenvectors(matrix)
        with keras.device("cpu"):  # Apple's GPU has no `eigh`
            return super().eigenvectors(matrix.cpu()).to(matrix.device)

    def engine(self, count: int | None, clustered: bool) -> Engine:
        if not clustered:
            raise InputError(ONE_FOR_EACH_DEVICE)
        return group.TorchEngine()

    def process_group(self) -> tuple[int, int]:
        """Outside a group, each process would train a model of its own."""
        if (count := group.process_count()) > 1:
            return torch.distributed.get_rank(), count
        if (by_torchrun() or keras.distribution.distribution()) and not group.is_alone():
            raise InputError(
                "On torch, several processes can run `keras-vda train`, or `fit` after "
                "torch.distributed.init_process_group(). keras.distribution is for jax."
            )
        return 0, 1

    def divided_pass(
        self, forward: Callable[[Tensor], Tensor], network: keras.Layer, inputs: Tensor
    ) -> Tensor:
        is_divided = group.is_stepping()
        return group.divided_pass(forward, network, inputs) if is_divided else forward(inputs)

    def accelerator(self, placement: str) -> Device:
        properties = torch.cuda.get_device_properties(placement)
        return Device(properties.name, properties.major if torch.version.cuda else 0)

    def may_round(self) -> bool:
        if hasattr(cudnn, "conv"):  # since torch 2.9, whose older switches may refuse to be read
            return "tf32" in (cudnn.conv.fp32_precision, cuda.matmul.fp32_precision)
        return cudnn.allow_tf32 or cuda.matmul.allow_tf32

    def threads(self) -> int | None:
        return torch.get_num_threads()

    def release_gpu_memory(self) -> None:
        gc.collect()
        torch.cuda.empty_cache()


def _batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> tuple[Tensor, ...] | None:
    # Even the smallest maps go to the kernel: Keras's variance can round to below zero.
    if math.prod(x.shape[:3]) == 1:
        return None
    mean, variance = torch.zeros_like(scale), torch.zeros_like(scale)  # filled in place
    outputs = torch.nn.functional.batch_norm(
        x.permute(0, 3, 1, 2), mean, variance, scale, offset, True, momentum=1.0, eps=epsilon
    )
    return outputs.permute(0, 2, 3, 1), mean, variance


BACKEND = Torch()
