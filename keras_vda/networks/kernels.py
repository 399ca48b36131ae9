"""Gives one pass through a network the backend's fastest kernels. The network stays as it is."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import keras

from keras_vda.common import Tensor
from keras_vda.networks.batch_norm import fused_batch_norm


@contextmanager
def fast_kernels(network: keras.Layer, inputs: Tensor, training: bool | None) -> Iterator[None]:
    with ExitStack() as stack:
        if any(len(x.shape) == 4 for x in keras.tree.flatten(inputs)):
            if keras.backend.backend() == "torch":
                from keras_vda.networks.torch_dense import fused_dense
                from keras_vda.networks.torch_resnets import native_resnets

                stack.enter_context(fused_dense(network))
                stack.enter_context(native_resnets(network))
            if training:
                stack.enter_context(fused_batch_norm(network))
        yield
