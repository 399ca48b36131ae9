"""Takes a stage's steps, on one device or in step with a cluster."""

import math
from collections.abc import Callable

import keras
import numpy as np

from keras_vda.backends import backend
from keras_vda.common import Config
from keras_vda.data.feeding.pairing import Pairs
from keras_vda.distribution.cluster import Cluster, undistributed
from keras_vda.hardware import has_accelerator
from keras_vda.methods import Method
from keras_vda.networks.surgery import clone
from keras_vda.training.checkpoints import read_state, write_state
from keras_vda.training.plan import Stage
from keras_vda.training.signals import DeferredSignals

HISTORY_ROWS = 30  # for each stage, at least
MAX_STEPS_PER_ROW = 100
MAX_STEPS_AT_ONCE = 25
CANDIDATE_CHECKPOINTS = 10


def candidate_steps(steps: int) -> list[int]:
    """Where a stage's checkpoint may be chosen: at even intervals, ending with its last step."""
    return list(range(steps, 0, -math.ceil(steps / CANDIDATE_CHECKPOINTS)))[::-1]


def steps_at_once(frozen: bool, *stops: int) -> int:
    """Quick steps go in groups, of a size that divides each of `stops`."""
    if not (frozen or has_accelerator()):
        return 1
    return max(n for n in range(1, MAX_STEPS_AT_ONCE + 1) if math.gcd(*stops) % n == 0)


class Stepper(keras.callbacks.Callback):
    """Trains `method` from its own step to the stage's last, or until a stop signal.

    With a cluster, a copy on all devices does the work. So `method` starts from the same weights,
    and has the same checkpoints, on any number of devices.

    Attributes:
        step: How many steps are done.
    """

    def __init__(self, stage: Stage, method: Method, pairs: Pairs, cluster: Cluster | None) -> None:
        super().__init__()
        self.stage, self.method, self.pairs, self.cluster = stage, method, pairs, cluster
        self.step = 0
        self._prepare(method)
        self._working = method
        self._signals = DeferredSignals()

    def take_steps(self) -> None:
        self.step = int(self.method.step.numpy())
        interval = min(math.ceil(self.stage.steps / HISTORY_ROWS), MAX_STEPS_PER_ROW)
        at_once = steps_at_once(
            self.stage.frozen, interval, self.step, *candidate_steps(self.stage.steps)
        )
        if not backend.groups_steps(in_cluster=bool(self.cluster)):
            at_once = 1
        with self._signals:
            self._working = self._copy_on_devices(self.cluster) if self.cluster else self.method
            self._working.steps_per_execution = at_once
            self._working.warns = False  # the run's outcome does, and knows more
            with self.cluster.engine.fitting() if self.cluster else backend.alone():
                self._working.fit(
                    self.pairs,
                    epochs=math.ceil((self.stage.steps - self.step) / interval),
                    steps_per_epoch=interval,
                    callbacks=[self],
                    verbose=0,
                )
            if self.cluster:
                self.cluster.end_computation()

    def current(self) -> Method:
        """`method` as it stands, during training."""
        working = self.model  # on JAX, reading this brings the variables up to date
        if working is not self.method:
            write_state(self.method, read_state(working))
        return self.method

    def after_steps(self, logs: Config) -> None:
        """For a subclass: what to do after each group of steps."""

    def after_interval(self, logs: Config) -> None:
        """Likewise after each row of the history, and on stopping."""

    def on_train_batch_end(self, batch: int, logs: Config) -> None:
        self.step += self._working.steps_per_execution
        stop = self._apart(self.after_steps, logs)
        if self.step == self.stage.steps or stop:
            self._working.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        self._apart(self.after_interval, logs)

    def _apart(self, work: Callable[[Config], None], logs: Config) -> int | None:
        """Do this process's own work. Returns the stop signal that any process has had."""
        if not self.cluster:
            work(logs)
            return self._signals.number
        self.cluster.end_computation()
        with undistributed():
            work(logs)
        stop = self.cluster.begin_computation(self._signals.number)
        self._signals.number = self._signals.number or stop
        return stop

    def _copy_on_devices(self, cluster: Cluster) -> Method:
        with cluster.copying():
            copy = self.stage.build_method(clone(self.method.network))
            self._prepare(copy)
        cluster.begin_computation()
        write_state(copy, read_state(self.method))
        return copy

    def _prepare(self, method: Method) -> None:
        method.build(keras.tree.map_structure(np.shape, self.pairs.at_step(0)[0]))
        method.compile(self.stage.build_optimizer())
        method.optimizer.build(method.trainable_variables)
