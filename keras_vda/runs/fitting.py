"""Fits one stage so that it can be stopped at any moment and go on later."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np

from keras_vda.common import Config
from keras_vda.data.pairing import Pairs
from keras_vda.hardware import has_accelerator
from keras_vda.methods import Method
from keras_vda.runs.checkpoints import DivergedError, load_checkpoint, read_history, save_checkpoint
from keras_vda.runs.plan import Stage
from keras_vda.runs.progress import Progress
from keras_vda.runs.tensorboard import scalar_log

HISTORY_ROWS = 30  # for each stage, at least
MAX_STEPS_PER_ROW = 100
MAX_STEPS_AT_ONCE = 25
CANDIDATE_CHECKPOINTS = 10
SAVING_SHARE = 0.03  # of the time, at most
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def candidate_steps(steps: int) -> list[int]:
    """Where a stage's checkpoint may be chosen: at even intervals, ending with its last step."""
    return list(range(steps, 0, -math.ceil(steps / CANDIDATE_CHECKPOINTS)))[::-1]


def steps_at_once(frozen: bool, *stops: int) -> int:
    """Quick steps go in groups, of a size that divides each of `stops`. Torch has no groups."""
    if keras.backend.backend() == "torch" or not (frozen or has_accelerator()):
        return 1
    return max(n for n in range(1, MAX_STEPS_AT_ONCE + 1) if math.gcd(*stops) % n == 0)


class StageFit(keras.callbacks.Callback):
    """A stage's model, restored from its checkpoint if there is one.

    Args:
        judge: Gives the model's label-free score of a name, as it stands.
        watch: Called with the step at each candidate checkpoint.

    Attributes:
        step: How many steps are done.
        history: The mean of each term over each stretch of steps.
    """

    def __init__(
        self,
        stage: Stage,
        method: Method,
        pairs: Pairs,
        checkpoint: Path,
        progress: Progress,
        judge: Callable[[str], float],
        watch: Callable[[int], None] | None = None,
    ) -> None:
        super().__init__()
        self.stage, self.method, self.pairs = stage, method, pairs
        self.checkpoint, self.progress, self.judge = checkpoint, progress, judge
        self.watch, self._candidates = watch, candidate_steps(stage.steps)
        self.best = checkpoint.with_suffix(".best.npz")
        method.build(keras.tree.map_structure(np.shape, pairs.at_step(0)[0]))
        method.compile(stage.build_optimizer())
        method.optimizer.build(method.trainable_variables)
        self.history = load_checkpoint(checkpoint, method) if checkpoint.exists() else []
        self._best_score = read_history(self.best)[0]["score"] if self.best.exists() else -math.inf
        self._scores: Config = {}
        self.step = int(method.step.numpy())
        self._next_save = 0.0
        self._signal: int | None = None

    def finish(self, log_dir: Path | None = None) -> int | None:
        """Train the remaining steps; if the stage selects, go back to the best and return its step.

        On Ctrl-C or SIGTERM, save and then pass the signal on.
        """
        if self.step < self.stage.steps:
            self._train(log_dir)
        if self.stage.select:
            return load_checkpoint(self.best, self.method)[0]["step"]
        return None

    def _train(self, log_dir: Path | None) -> None:
        remaining = self.stage.steps - self.step
        stretch = min(math.ceil(self.stage.steps / HISTORY_ROWS), MAX_STEPS_PER_ROW)
        self.method.steps_per_execution = steps_at_once(
            self.stage.frozen, stretch, self.step, *self._candidates
        )
        with self._deferring_signals(), scalar_log(log_dir) as self._log:
            self.method.fit(
                self.pairs,
                epochs=math.ceil(remaining / stretch),
                steps_per_epoch=stretch,
                callbacks=[self],
                verbose=0,
            )

    def on_train_batch_end(self, batch: int, logs: Config) -> None:
        self.step += self.method.steps_per_execution
        loss = float(logs["loss"])
        if not math.isfinite(loss):
            raise DivergedError(self.stage.name, self.step)
        self.progress.advance(self.stage.name, self.step, self.stage.steps, f"loss {loss:.3f}")
        if (self.watch or self.stage.select) and self.step in self._candidates:
            model = self.model  # on JAX, reading this brings the variables up to date
            if self.watch:
                self.watch(self.step)
            if self.stage.select:
                self._keep_if_best(model, self.stage.select)
        if self.step == self.stage.steps or self._signal:
            self.method.stop_training = True

    def _keep_if_best(self, model: Method, name: str) -> None:
        score = self.judge(name)
        self._scores = {name: round(score, 6)}
        if score >= self._best_score:
            save_checkpoint(self.best, model, [{"step": self.step, "score": score}])
            self._best_score = score

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        means = {name: round(float(value), 6) for name, value in logs.items()} | self._scores
        self._scores = {}
        self.history.append({"stage": self.stage.name, "step": self.step} | means)
        self._log(self.step, means)
        started = time.monotonic()
        if self.method.stop_training or started >= self._next_save:
            save_checkpoint(self.checkpoint, self.method, self.history)
            self._next_save = started + (time.monotonic() - started) / SAVING_SHARE

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def defer(number: int, frame: object) -> None:
            if self._signal == number == signal.SIGINT:
                raise KeyboardInterrupt  # the user will not wait for the step to end
            self._signal = number

        previous = {number: signal.signal(number, defer) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if self._signal:
            signal.raise_signal(self._signal)
            raise KeyboardInterrupt  # even if that signal is ignored, the stage is not finished
