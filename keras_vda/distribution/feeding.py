"""Gives each process its rows of a pair's batches, under the user's distribution or strategy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_vda.backends import backend
from keras_vda.data.feeding.sides import WHOLE, Share
from keras_vda.errors import InputError


def is_distributed(strategy: Any) -> bool:
    """`strategy` is the model's, on TensorFlow."""
    replicas = strategy.num_replicas_in_sync if strategy else backend.process_group()[1]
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
    elif (share := Share(*backend.process_group())).parts > 1:
        check_divisible(batch_size, share.parts)
        yield batches(share)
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
