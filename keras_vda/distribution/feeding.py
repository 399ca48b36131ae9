"""Gives each process its rows of a pair's batches, under the user's distribution or strategy."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_vda.data.sides import WHOLE, Share
from keras_vda.errors import InputError

NO_TORCH = (
    "keras-vda does not train one model on several devices or processes with torch. Use the jax or "
    "the tensorflow backend, or one process on one device."
)


def refuse_distributed_torch() -> None:
    """Each process would silently train a model of its own."""
    if keras.backend.backend() != "torch":
        return
    import torch.distributed as group

    in_group = group.is_available() and group.is_initialized() and group.get_world_size() > 1
    by_torchrun = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if in_group or by_torchrun or keras.distribution.distribution():
        raise InputError(NO_TORCH)


def check_divisible(batch_size: int, devices: int) -> None:
    if batch_size % devices:
        raise InputError(
            f"A batch of {batch_size} cannot be divided among {devices} devices. Choose a batch "
            f"size such as {batch_size + -batch_size % devices}, or another number of devices."
        )


@contextmanager
def distributed_input(
    batches: Callable[[Share], Any], batch_size: int, strategy: Any
) -> Iterator[Any]:
    """The input of `fit`, from a function that gives a share of each batch.

    Args:
        strategy: The model's, on TensorFlow.
    """
    if strategy is not None:
        yield _for_strategy(batches, batch_size, strategy)
    elif distribution := keras.distribution.distribution():
        replicas, automatic = distribution.num_model_replicas, distribution.auto_shard_dataset
        check_divisible(batch_size, replicas)
        share = Share(distribution.data_shard_id, min(replicas, distribution.num_processes))
        distribution.auto_shard_dataset = False
        try:
            yield batches(share)
        finally:
            distribution.auto_shard_dataset = automatic
    else:
        yield batches(WHOLE)


def _for_strategy(batches: Callable[[Share], Any], batch_size: int, strategy: Any) -> Any:
    replicas = strategy.num_replicas_in_sync
    check_divisible(batch_size, replicas)
    if replicas == 1:
        return batches(WHOLE)

    def of_worker(context: Any) -> Any:
        share = Share(context.input_pipeline_id, context.num_input_pipelines)
        return batches(share).rebatch(batch_size // replicas, drop_remainder=True)

    return strategy.distribute_datasets_from_function(of_worker)
