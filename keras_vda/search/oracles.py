"""KerasTuner's four oracles, made to start from the defaults and to survive any interruption."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, product
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial, TrialStatus
from sklearn.exceptions import ConvergenceWarning

from keras_vda.common import Config
from keras_vda.errors import InputError
from keras_vda.files import write_atomically
from keras_vda.search.spaces import grid_values
from keras_vda_launcher.spaces import Space

# Entries of a trial's values that are not hyperparameters.
IS_DEFAULTS = "tuner/defaults"
LENGTH_SHARE = "tuner/share"
ABANDONED = "(abandoned)"  # the owner of a trial that was running when the search stopped
MAX_LOST_WORKERS = 2  # on one trial, which is then taken to be what kills them
MAX_DRAWS = 1000
STATE_VERSION = 1


class Durable(keras_tuner.Oracle):
    """What the four share. A stock oracle saves in several files, and not atomically.

    Attributes:
        file: Holds the whole state.
        defaults_in_space: If not, the first trial's recorded values are mere stand-ins.
        is_lost: Whether the worker of that id has gone.
    """

    file: Path
    defaults_in_space = True
    is_lost: Callable[[str], bool] = staticmethod(lambda worker: False)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_consecutive_failed_trials=math.inf, **kwargs)
        self.verbose = 0
        self.lost_workers: dict[str, int] = {}  # by trial

    def populate_space(self, trial_id: str) -> Config:
        if self.trials:
            return self.propose(trial_id)
        defaults = {hp.name: hp.default for hp in self.hyperparameters.space}
        return {"status": TrialStatus.RUNNING, "values": defaults | {IS_DEFAULTS: True}}

    def propose(self, trial_id: str) -> Config:
        return super().populate_space(trial_id)

    @keras_tuner.synchronized
    def create_trial(self, tuner_id: str) -> Trial:
        if tuner_id not in self.ongoing_trials:
            self._hand_over(tuner_id)
        trial = super().create_trial(tuner_id)
        if trial.status == TrialStatus.STOPPED:
            self.tuner_ids.clear()  # or the chief would wait for lost workers to ask again
            if self.ongoing_trials:  # stay, to take over if a worker is lost
                trial.status = TrialStatus.IDLE
        return trial

    @keras_tuner.synchronized
    def end_trial(self, trial: Trial) -> None:
        # A worker that was given up on may yet report a trial that another has finished.
        if trial.trial_id not in self.end_order:
            super().end_trial(trial)

    def save(self) -> None:
        state = {
            "format_version": STATE_VERSION,
            "oracle": self.get_state(),
            "trials": [trial.get_state() for trial in self.trials.values()],
        }
        write_atomically(self.file, json.dumps(state, default=float))

    def reload(self) -> None:
        try:
            state = json.loads(self.file.read_bytes())
            self.trials = {each["trial_id"]: Trial.from_state(each) for each in state["trials"]}
            self.set_state(state["oracle"])
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"Cannot read {self.file}: {error}.") from error
        unfinished = [t for t in self.trials.values() if t.trial_id not in self.end_order]
        self.ongoing_trials = {f"{ABANDONED}{trial.trial_id}": trial for trial in unfinished}

    def _hand_over(self, heir: str) -> None:
        """Give `heir` a trial whose worker has gone, if there is one."""
        for owner, trial in list(self.ongoing_trials.items()):
            if not owner.startswith(ABANDONED):
                if not self.is_lost(owner):
                    continue
                self.lost_workers[trial.trial_id] = self.lost_workers.get(trial.trial_id, 0) + 1
            if self.lost_workers.get(trial.trial_id, 0) < MAX_LOST_WORKERS:
                self.ongoing_trials[heir] = self.ongoing_trials.pop(owner)
                return
            trial.status, trial.message = TrialStatus.FAILED, "its workers were lost"
            self.end_trial(trial)

    def _first_untried(self, candidates: Iterable[Config]) -> Config:
        names = [hp.name for hp in self.hyperparameters.space]
        tried = [trial.hyperparameters.values for trial in self.trials.values()]
        if not self.defaults_in_space:
            tried = tried[1:]
        seen = {tuple(values[name] for name in names) for values in tried}
        for values in candidates:
            if tuple(values[name] for name in names) not in seen:
                return {"status": TrialStatus.RUNNING, "values": values}
        return {"status": TrialStatus.STOPPED, "values": None}

    def _draws(self) -> Iterator[Config]:
        space = self.hyperparameters.space
        seeds = count(self.seed * 1_000_003 + len(self.trials) * MAX_DRAWS * len(space))
        return ({hp.name: hp.random_sample(next(seeds)) for hp in space} for _ in range(MAX_DRAWS))


class RandomOracle(Durable, keras_tuner.oracles.RandomSearchOracle):
    def propose(self, trial_id: str) -> Config:
        return self._first_untried(self._draws())


class BayesianOracle(Durable, keras_tuner.oracles.BayesianOptimizationOracle):
    def propose(self, trial_id: str) -> Config:
        scored = [trial for trial in self.trials.values() if trial.score is not None]
        disqualified = [trial for trial in scored if not math.isfinite(trial.score)]
        worst = min((trial.score for trial in scored if trial not in disqualified), default=0.0)
        # The Gaussian process should avoid these, but cannot take −∞.
        for trial in disqualified:
            trial.score = worst
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # flat scores
            proposal = super().propose(trial_id)["values"]
        for trial in disqualified:
            trial.score = -math.inf
        return self._first_untried(chain([proposal] if proposal else [], self._draws()))


class GridOracle(Durable, keras_tuner.oracles.GridSearchOracle):
    """The stock one keeps its place outside its state, and cannot resume (keras-tuner#1055)."""

    space: Space

    def propose(self, trial_id: str) -> Config:
        combinations = product(*map(grid_values, self.space.values()))
        return self._first_untried(
            dict(zip(self.space, each, strict=True)) for each in combinations
        )


class HyperbandOracle(Durable, keras_tuner.oracles.HyperbandOracle):
    """Trials of a ninth, a third or all of the length. A promoted trial starts again, because
    warm-up and schedules are shares of the length."""

    def __init__(self, max_trials: int, **kwargs: Any) -> None:
        # The deepest bracket has 9 + 3 + 1 trials; a smaller search would never reach its end.
        super().__init__(
            max_epochs=9 if max_trials > 13 else 3, hyperband_iterations=None, **kwargs
        )
        self.max_trials = max_trials

    def propose(self, trial_id: str) -> Config:
        proposal = super().propose(trial_id)
        if values := proposal.get("values"):
            if values["tuner/round"] == 0:  # the added entry hides repeats from the stock check
                values |= self._first_untried(chain([values], self._draws()))["values"] or {}
            values[LENGTH_SHARE] = values["tuner/epochs"] / self.max_epochs
        return proposal


ORACLES: dict[str, type[Durable]] = {
    "bayesian": BayesianOracle,
    "random": RandomOracle,
    "hyperband": HyperbandOracle,
    "grid": GridOracle,
}
