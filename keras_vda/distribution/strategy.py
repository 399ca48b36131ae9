"""Lets Keras's training loop run under `MultiWorkerMirroredStrategy`."""

from typing import Any

import keras

from keras_vda.errors import InputError


def usable_by_keras(strategy: Any) -> Any:
    import tensorflow as tf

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
