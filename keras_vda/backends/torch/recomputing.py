"""Trades time for memory on torch, where Keras's layers keep several copies of each activation."""

import contextlib
from collections.abc import Callable

import keras
import torch
from torch.utils.checkpoint import checkpoint

from keras_vda.common import T, Tensor
from keras_vda.errors import InputError

LARGE_BATCH = 3_000_000  # values; twenty images at 224 px
MEMORY = 16e9  # bytes in which six passes of a ResNet-50 over so many fit


def recomputed_if_large(forward: Callable[[], T], network: keras.Model, inputs: Tensor) -> T:
    """`forward()`, which runs `network` on `inputs`, and again when its gradient is needed."""
    if torch.compiler.is_compiling() or not _is_large(keras.tree.flatten(inputs)):
        return forward()
    # Unlike with `keras.remat`, the second run draws the same dropout and moves no statistics.
    before = [(v, keras.ops.copy(v)) for v in network.non_trainable_variables]
    return checkpoint(
        lambda _: forward(),
        keras.ops.zeros(()),  # torch rewinds a GPU's generator only if an argument lies on that GPU
        use_reentrant=False,
        context_fn=lambda: (contextlib.nullcontext(), _Replay(before)),
    )


def _is_large(inputs: list[Tensor]) -> bool:
    device = inputs[0].device
    memory = torch.cuda.get_device_properties(device).total_memory if inputs[0].is_cuda else MEMORY
    return sum(x.numel() for x in inputs) >= LARGE_BATCH * memory / MEMORY


class _Replay(keras.StatelessScope):
    """Refuses a draw from Keras's global generator, which cannot be rewound."""

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        variable, _ = update
        if variable.name == "seed_generator_state" and self.get_current_value(variable) is None:
            raise InputError(
                "A layer of the network calls keras.random without a seed. FixBi repeats the "
                "passes of a batch this large, and would get wrong gradients. Give the layer its "
                "own keras.random.SeedGenerator, turn its noise off, or use a smaller batch."
            )
        super().add_update(update)
