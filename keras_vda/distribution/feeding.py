"""Gives each process its rows of a pair's batches, under the user's distribution or strategy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_vda.data.feeding.sides import WHOLE, Share
from keras_vda.errors import InputError
from keras_vda_launcher.cluster import by_torchrun


def torch_processes() -> int:
    """How many are in torch's process group. Outside one, each would train a model of its own."""
    if keras.backend.backend() != "torch":
        return 1
    from keras_vda.distribution.torch_group import is_alone, process_count

    is_meant = by_torchrun() or keras.distribution.distribution()
    if is_meant and process_count() == 1 and not is_alone():
        raise InputError(
            "On torch, several processes can run `keras-vda train`, or `fit` after "
            "torch.distributed.init_process_group(). keras.distribution is for jax."
        )
    return process_count()


def is_distributed(strategy: Any) -> bool:
    """`strategy` is the model's, on TensorFlow."""
    replicas = strategy.num_replicas_in_sync if strategy else torch_processes()
    return replicas > 1 or bool(keras.distribution.distribution())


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
    elif (processes := torch_processes()) > 1:
        import torch

        check_divisible(batch_size, processes)
        yield batches(Share(torch.distributed.get_rank(), processes))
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
