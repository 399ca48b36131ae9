"""Feeds one `fit` from a `vda.pair`, from wherever the model is when training begins."""

from collections import deque
from functools import partial
from typing import Any

import keras
import numpy as np

from keras_vda.backends import backend
from keras_vda.common import Config
from keras_vda.data.feeding.pairing import PairedBatch, Pairs
from keras_vda.data.feeding.sides import Share
from keras_vda.errors import InputError, check_number


class Feed(keras.callbacks.Callback):
    """Runs after the user's callbacks, one of which may restore a backup.

    Args:
        options: The other arguments of `fit`.
        targets: Receives the target's side of each batch.

    Attributes:
        options: Those to pass on to Keras.
    """

    def __init__(
        self, model: keras.Model, pairs: Pairs, options: Config, targets: deque[Any]
    ) -> None:
        super().__init__()
        self.targets = targets
        step = int(model.step.numpy())
        self.pairs, self.first_step, self.options = pairs, step, dict(options)
        # Keras would refuse it beside sample weights, and on TensorFlow for a class it leaves out.
        self.class_weight = self.options.pop("class_weight", None) or {}
        if not isinstance(self.class_weight, dict) or any(
            isinstance(key, str) for key in self.class_weight
        ):
            raise InputError("class_weight must be a dict from class indices to weights.")
        for weight in self.class_weight.values():
            check_number("A class weight", weight)
        per_epoch = options["steps_per_epoch"]
        self.skipped = options.get("initial_epoch", 0) * per_epoch
        self.last_step = step + options.get("epochs", 1) * per_epoch - self.skipped
        self.remaining: int | None = None
        given = options.get("callbacks")
        if isinstance(given, keras.callbacks.CallbackList):
            given.append(self)
            self.set_model(model)
        else:
            given = keras.tree.flatten(given) if given else []
            self.options["callbacks"] = [*given, self]
            if any(isinstance(getattr(each, "save_freq", None), int) for each in given):
                stop = keras.callbacks.LambdaCallback(on_train_batch_end=self._count)
                self.options["callbacks"].append(stop)

    def set_model(self, model: keras.Model) -> None:
        super().set_model(model)
        self._state_size = len(model.optimizer.variables)

    def batches(self, share: Share) -> Any:
        return backend.endless(
            partial(self._read, share), lambda: self.first_step, self.pairs.reads_files
        )

    def on_train_begin(self, logs: Config | None = None) -> None:
        step = int(self.model.step.numpy())
        is_restored = step != self.first_step
        self.first_step = step or self.skipped
        if is_restored or self.skipped:
            self.pairs.seek(self.first_step)
        if is_restored and step < self.last_step:
            self.remaining = self.last_step - step

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        """JAX fixes the layout of a distributed step's state, to which setting a rate adds."""
        before, self._state_size = self._state_size, len(self.model.optimizer.variables)
        if keras.distribution.distribution() and before != self._state_size:
            self.model.make_train_function(force=True)

    def _count(self, batch: int, logs: Config | None = None) -> None:
        """Keras repeats the whole of an epoch that was backed up half-way."""
        if self.remaining is not None:
            self.remaining -= self.model.steps_per_execution
            if self.remaining <= 0:
                self.model.stop_training = True

    def _read(self, share: Share, step: int) -> PairedBatch:
        batch = self.pairs.for_training(step, share)
        self.targets.append(batch[0]["target"])
        if not self.class_weight:
            return batch
        inputs, labels, *weights = batch
        columns = labels.reshape(len(labels), -1)
        classes = columns.argmax(axis=1) if columns.shape[1] > 1 else columns[:, 0]
        by_class = np.array([self.class_weight.get(int(each), 1.0) for each in classes], "float32")
        return inputs, labels, by_class * weights[0] if weights else by_class
