"""Hands batches to `fit` by their step, with no epochs between them."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras

BATCHES_AHEAD = 2


def endless(read: Callable[[int], Any], first_step: Callable[[], int], ahead: bool) -> Any:
    """The batches `read(step)` as an input of `fit`.

    Args:
        first_step: Asked at each batch, since a callback may restore a model that is further on.
        ahead: Whether several threads may read the coming batches at once.
    """
    if keras.backend.backend() == "tensorflow":
        return _tf_data(read, first_step)
    return _Endless(read, first_step, ahead)


class _Endless(keras.utils.PyDataset):
    num_batches = None

    def __init__(
        self, read: Callable[[int], Any], first_step: Callable[[], int], ahead: bool
    ) -> None:
        super().__init__()
        self.read, self.first_step, self.ahead = read, first_step, ahead
        self._readers = ThreadPoolExecutor(BATCHES_AHEAD)
        self._coming: dict[int, Future[Any]] = {}

    def __getitem__(self, index: int) -> Any:
        step = self.first_step() + index
        if not self.ahead:
            return self.read(step)
        self._coming = {
            each: self._coming.get(each) or self._readers.submit(self.read, each)
            for each in range(step, step + 1 + BATCHES_AHEAD)
        }
        return self._coming[step].result()


def _tf_data(read: Callable[[int], Any], first_step: Callable[[], int]) -> Any:
    """Keras would use `from_generator`, which prints a traceback if it is dropped unfinished,
    and retunes the process's allocator so that training on a CPU takes longer."""
    import tensorflow as tf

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
