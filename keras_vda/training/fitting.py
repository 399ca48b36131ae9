"""Fits one stage so that it can be stopped at any moment and go on later."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from keras_vda.common import Config
from keras_vda.data.feeding.pairing import Pairs
from keras_vda.distribution.cluster import Cluster
from keras_vda.methods import Method
from keras_vda.training.checkpoints import (
    DivergedError,
    load_checkpoint,
    read_history,
    save_checkpoint,
)
from keras_vda.training.plan import Stage
from keras_vda.training.progress import Progress
from keras_vda.training.stepping import Stepper, candidate_steps
from keras_vda.training.tensorboard import scalar_log

SAVING_SHARE = 0.03  # of the time, at most


class StageFit(Stepper):
    """A stage's model, restored from its checkpoint if there is one.

    Args:
        judge: Gives the model's label-free score of a name, as it stands.
        watch: Called with the step at each candidate checkpoint.

    Attributes:
        history: The mean of each term over each interval of steps.
    """

    def __init__(
        self,
        stage: Stage,
        method: Method,
        pairs: Pairs,
        cluster: Cluster | None,
        checkpoint: Path,
        progress: Progress,
        judge: Callable[[str], float],
        watch: Callable[[int], None] | None,
    ) -> None:
        super().__init__(stage, method, pairs, cluster)
        self.checkpoint, self.progress, self.judge = checkpoint, progress, judge
        self.watch, self._candidates = watch, candidate_steps(stage.steps)
        self.best = checkpoint.with_suffix(".best.npz")
        self.history = load_checkpoint(checkpoint, method) if checkpoint.exists() else []
        self._best_score = read_history(self.best)[0]["score"] if self.best.exists() else -math.inf
        self._scores: Config = {}
        self.step = int(method.step.numpy())
        self._next_save = 0.0

    def finish(self, log_dir: Path | None = None) -> int | None:
        """Train the remaining steps; if the stage selects, go back to the best and return its step.

        On Ctrl-C or SIGTERM, save and then pass the signal on.
        """
        if self.step < self.stage.steps:
            with scalar_log(log_dir) as self._log:
                self.take_steps()
        if self.stage.select:
            return load_checkpoint(self.best, self.method)[0]["step"]
        return None

    def after_steps(self, logs: Config) -> None:
        loss = float(logs["loss"])
        if not math.isfinite(loss):
            raise DivergedError(self.stage.name, self.step)
        self.progress.advance(self.stage.name, self.step, self.stage.steps, f"loss {loss:.3f}")
        if (self.watch or self.stage.select) and self.step in self._candidates:
            model = self.current()
            if self.watch:
                self.watch(self.step)
            if self.stage.select:
                self._keep_if_best(model, self.stage.select)

    def _keep_if_best(self, model: Method, name: str) -> None:
        score = self.judge(name)
        self._scores = {name: round(score, 6)}
        if score >= self._best_score:
            save_checkpoint(self.best, model, [{"step": self.step, "score": score}])
            self._best_score = score

    def after_interval(self, logs: Config) -> None:
        means = {name: round(float(value), 6) for name, value in logs.items()} | self._scores
        self._scores = {}
        self.history.append({"stage": self.stage.name, "step": self.step} | means)
        self._log(self.step, means)
        started = time.monotonic()
        if self.model.stop_training or started >= self._next_save:
            save_checkpoint(self.checkpoint, self.current(), self.history)
            self._next_save = started + (time.monotonic() - started) / SAVING_SHARE
