"""Makes a step on TensorFlow's replicas equal to a step on one device.

Every replica sees the global batch and computes the same losses from it; only the passes through
the networks are divided. On one device, these functions change nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf

from keras_vda.backends.batch_norm import batch_norms
from keras_vda.common import Tensor


def replica_count() -> int:
    """How many replicas are running the calling code."""
    context = tf.distribute.get_replica_context()
    return context.num_replicas_in_sync if context else 1


def global_batch(data: Tensor) -> Tensor:
    """The rows of all replicas."""
    if replica_count() == 1:
        return data

    def gathered(rows: Tensor) -> Tensor:
        # Collectives take few types.
        carrier = rows.dtype if rows.dtype in (tf.float32, tf.float64) else tf.int64
        if rows.dtype in (tf.uint8, tf.float16, tf.bfloat16):
            carrier = tf.float32
        placed = tf.identity(tf.cast(rows, carrier))  # an input has no device to gather to
        joined = tf.cast(tf.distribute.get_replica_context().all_gather(placed, axis=0), rows.dtype)
        return tf.ensure_shape(joined, (None, *rows.shape[1:]))

    return keras.tree.map_structure(gathered, data, none_is_leaf=False)


def divided_pass(
    forward: Callable[[Tensor], Tensor], network: keras.Layer, inputs: Tensor
) -> Tensor:
    """`forward(inputs)`, which runs `network`; each replica computes its share of the rows."""
    replicas = replica_count()
    if replicas == 1:
        return forward(inputs)
    total = tf.shape(keras.tree.flatten(inputs)[0])[0]
    own = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, "int32")
    first, end = own * total // replicas, (own + 1) * total // replicas

    def among_zeros(rows: Tensor) -> Tensor:
        return tf.pad(rows, [[first, total - end], *[[0, 0]] * (rows.shape.rank - 1)])

    with _synchronized_batch_norm(network):
        outputs = forward(keras.tree.map_structure(lambda x: x[first:end], inputs))
        return tf.distribute.get_replica_context().all_reduce(
            "SUM", keras.tree.map_structure(among_zeros, outputs)
        )


def evenly_shared(gradients: list[Tensor]) -> list[Tensor]:
    """Gradients with the same sum over the replicas, but equal on all of them."""
    if replica_count() == 1:
        return gradients
    present = [keras.ops.convert_to_tensor(g, sparse=False) for g in gradients if g is not None]
    means = iter(tf.distribute.get_replica_context().all_reduce("MEAN", present))
    return [None if gradient is None else next(means) for gradient in gradients]


@contextmanager
def _synchronized_batch_norm(network: keras.Layer) -> Iterator[None]:
    """Only for the pass: a model that is saved with this switch on loads on no other backend."""
    switched = [layer for layer in batch_norms(network) if not layer.synchronized]
    for layer in switched:
        layer.synchronized = True
    try:
        yield
    finally:
        for layer in switched:
            layer.synchronized = False
