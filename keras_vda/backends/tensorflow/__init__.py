"""TensorFlow."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras
import tensorflow as tf

from keras_vda.backends.base import BATCHES_AHEAD, Backend, Deferred, Device, Record, Updates
from keras_vda.backends.batch_norm import fused_batch_norm
from keras_vda.backends.engine import Engine
from keras_vda.backends.tensorflow.replicas import (
    divided_pass,
    evenly_shared,
    global_batch,
    replica_count,
)
from keras_vda.backends.tensorflow.strategy import (
    TensorFlowEngine,
    check_steps_per_execution,
    usable_by_keras,
)
from keras_vda.common import Tensor


class TensorFlow(Backend):
    images_in_bfloat16 = 4
    takes_text = True
    replica_count = staticmethod(replica_count)
    evenly_shared = staticmethod(evenly_shared)
    divided_pass = staticmethod(divided_pass)
    check_steps_per_execution = staticmethod(check_steps_per_execution)

    def train_step(self, model: keras.Model, updates: Updates, record: Record, *batch: Any) -> Any:
        if (
            not model.optimizer.built
        ):  # XLA cannot create its variables under the dependencies below
            model.optimizer.build(model.trainable_weights)
        data, details = global_batch(*batch), []
        for objective, weights in updates:
            with tf.GradientTape() as tape:
                loss, (terms, *others) = objective(data, defer=replica_count() == 1)
                # Replicas' gradients are summed.
                scaled_loss = model.optimizer.scale_loss(loss / replica_count())
            gradients = tape.gradient(scaled_loss, weights)
            for name, term in list(terms.items()):
                if isinstance(term, Deferred):
                    terms[name], gradients = _with_term(term, gradients, weights, model.optimizer)
            found = terms, *others
            if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
                gradients = evenly_shared(gradients)  # all replicas must skip the same steps
            # TensorFlow's graph optimiser can let an update overtake a read that no gradient needs,
            # such as the one behind a pseudo-label.
            with tf.control_dependencies([x for x in keras.tree.flatten(found) if tf.is_tensor(x)]):
                model.optimizer.apply(gradients, weights)
            details.append(found)
        return record(data, details)

    def groups_steps(self, in_cluster: bool) -> bool:
        return not in_cluster  # its collectives fail inside Keras's loop over a group

    def endless(
        self, read: Callable[[int], Any], first_step: Callable[[], int], ahead: bool
    ) -> Any:
        """Keras would use `from_generator`, which prints a traceback if it is dropped unfinished,
        and retunes the process's allocator so that training on a CPU takes longer."""
        example = keras.tree.map_structure(tf.convert_to_tensor, read(0))
        parts = keras.tree.flatten(example)

        def batch(index: Any) -> Any:
            arrays = tf.numpy_function(
                lambda index: keras.tree.flatten(read(first_step() + int(index))),
                [index],
                [part.dtype for part in parts],
            )
            for array, part in zip(arrays, parts, strict=True):
                array.set_shape(part.shape)
            return keras.tree.pack_sequence_as(example, arrays)

        # Dropping an iterator can wait up to a minute for the autotuner, which has nothing to tune.
        options = tf.data.Options()
        options.autotune.enabled = False
        return tf.data.Dataset.counter().map(batch).prefetch(BATCHES_AHEAD).with_options(options)

    def _kernels(self, network: keras.Layer, training: bool) -> AbstractContextManager[Any]:
        return fused_batch_norm(network, _batch_norm) if training else nullcontext()

    def runs_both_branches(self) -> bool:
        return replica_count() > 1  # replicas cannot exchange anything inside a conditional

    def outside_trace(self) -> AbstractContextManager[Any]:
        return tf.init_scope()

    def engine(self, count: int | None, clustered: bool) -> Engine:
        return TensorFlowEngine(count, clustered)

    def strategy(self, of_keras: Callable[[], Any]) -> Any:
        return usable_by_keras(of_keras())

    def accelerator(self, placement: str) -> Device:
        if not (visible := tf.config.get_visible_devices("GPU")):
            return Device("TPU")
        details = tf.config.experimental.get_device_details(visible[0])
        return Device(details.get("device_name", "GPU"), details.get("compute_capability", (0,))[0])

    def may_round(self) -> bool:
        return tf.config.experimental.tensor_float_32_execution_enabled()

    @contextmanager
    def exactly(self) -> Iterator[None]:
        was_enabled = self.may_round()
        tf.config.experimental.enable_tensor_float_32_execution(False)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(was_enabled)

    def threads(self) -> int | None:
        chosen = tf.config.threading.get_intra_op_parallelism_threads()
        return chosen or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or None


def _with_term(
    term: Deferred, gradients: list[Tensor], weights: list[keras.Variable], optimizer: Any
) -> tuple[Tensor, list[Tensor]]:
    """The term's value, and `gradients` with its own added.

    Its passes start once the others' activations are freed. A gradient taken from outside a
    conditional would also make TensorFlow export every tensor within it.
    """
    dense = {i: tf.convert_to_tensor(each) for i, each in enumerate(gradients) if each is not None}

    def differentiate() -> tuple[Tensor, dict[int, Tensor]]:
        with tf.GradientTape() as tape:
            loss = term.loss()
            scaled_loss = optimizer.scale_loss(loss)
        own = tape.gradient(scaled_loss, weights)
        return loss, {i: each if own[i] is None else each + own[i] for i, each in dense.items()}

    with tf.control_dependencies(list(dense.values())):
        loss, sums = term.choose(differentiate, (tf.zeros(()), dense))
    return loss, [sums.get(i) for i in range(len(gradients))]


def _batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> tuple[Tensor, ...] | None:
    if x.shape[1] == 1:  # the batch's size is not known yet
        return None
    return tf.raw_ops.FusedBatchNormV3(
        x=x, scale=scale, offset=offset, mean=[], variance=[], epsilon=epsilon
    )[:3]


BACKEND = TensorFlow()
