"""TensorFlow's strategies, as a run's engine and under Keras's training loop."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_vda.backends.engine import first_devices
from keras_vda.common import Array
from keras_vda.errors import InputError


def usable_by_keras(strategy: Any) -> Any:
    has_workers = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    return _Lenient(strategy) if has_workers else strategy


def check_steps_per_execution(strategy: Any, steps: int) -> None:
    if type(strategy) is _Lenient and steps > 1:
        raise InputError(
            "Keras cannot group steps under MultiWorkerMirroredStrategy. Compile with "
            "steps_per_execution=1."
        )


class _Lenient:
    """Stands in for the strategy, whose `reduce` refuses two calls that Keras makes."""

    def __init__(self, strategy: Any) -> None:
        self.strategy = strategy

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # Keras goes by the type to gather from all workers
        return type(self.strategy)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.strategy, name)

    def reduce(self, reduce_op: Any, value: Any, axis: int | None = None) -> Any:
        local = self.strategy.experimental_local_results(value)[0]
        # Of a whole batch, Keras reads only the shapes. A step's log is the same on every replica,
        # and `evaluate` takes its results from the metrics.
        if keras.tree.is_nested(value) or (axis == 0 and local.shape.rank == 0):
            return local
        return self.strategy.reduce(reduce_op, value, axis)


class TensorFlowEngine:
    def __init__(self, count: int | None, clustered: bool) -> None:
        self.kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        if clustered:
            self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        else:
            if count and self.kind == "CPU":
                parts = [tf.config.LogicalDeviceConfiguration()] * count
                with suppress(RuntimeError):  # TensorFlow has started, with the devices that it has
                    cpu = tf.config.list_physical_devices("CPU")[0]
                    tf.config.set_logical_device_configuration(cpu, parts)
            found = [device.name for device in tf.config.list_logical_devices(self.kind)]
            self._strategy = tf.distribute.MirroredStrategy(first_devices(count, found, self.kind))
        self.devices = self._strategy.num_replicas_in_sync
        replicas = self._strategy.experimental_local_results(
            self._strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
        )
        self.local_devices = len(replicas)
        self.process = int(replicas[0]) // self.local_devices

    def creating(self) -> AbstractContextManager[Any]:
        return self._strategy.scope()

    def fitting(self) -> AbstractContextManager[Any]:
        return nullcontext()  # the model remembers its strategy

    def summed(self, numbers: Array) -> Array:
        rows = np.pad(numbers[None], [(0, self.local_devices - 1), (0, 0)])
        spread = self._spread(rows.astype("int64"))  # GPUs do not reduce 32-bit integers
        return self._strategy.reduce("SUM", spread, axis=None).numpy()[0].astype("int32")

    def predictor(self, model: keras.Model) -> Callable[[Array], Array]:
        def own_outputs(rows: Any) -> Any:
            return tf.cast(model(rows, training=False), "float32")

        forward = tf.function(
            lambda rows: self._strategy.gather(self._strategy.run(own_outputs, (rows,)), axis=0),
            autograph=False,
        )
        return lambda rows: forward(self._spread(rows)).numpy()

    def _spread(self, rows: Array) -> Any:
        parts = [keras.ops.convert_to_tensor(part) for part in np.split(rows, self.local_devices)]
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: parts[context.replica_id_in_sync_group % self.local_devices]
        )
