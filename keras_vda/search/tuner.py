"""The tuner, and what it asks of a hypermodel."""

import os
import time
from pathlib import Path
from typing import Any

import keras
import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_vda.common import Config
from keras_vda.errors import InputError, check_choice, check_count
from keras_vda.files import replacing, write_json
from keras_vda.runs.configs import differences, listed, read_json
from keras_vda.runs.experiment import plain
from keras_vda.search.oracles import IS_DEFAULTS, ORACLES, GridOracle
from keras_vda.search.spaces import declare
from keras_vda.training.memory import release_memory
from keras_vda_launcher.settings import StageSettings
from keras_vda_launcher.spaces import Space

IDLE_WAIT_S = 0.5


class LabelFreeHyperModel(keras_tuner.HyperModel):
    """A hypermodel whose `fit` returns label-free scores by name.

    Args:
        space: What to search.
        defaults: The settings of the first trial.
        objective: The score that steers the search.
    """

    trials_per_release = 1  # of memory, after which everything is compiled again

    def __init__(self, space: Space, defaults: StageSettings, objective: str) -> None:
        super().__init__()
        self.space, self.defaults = space, defaults.only(*space)
        self.objective = keras_tuner.Objective(objective, "max")

    def settings(self, hp: keras_tuner.HyperParameters) -> StageSettings:
        """What this trial changes."""
        chosen = declare(hp, self.space, self.defaults)
        return StageSettings() if hp.values.get(IS_DEFAULTS) else chosen

    def declare_hyperparameters(self, hp: keras_tuner.HyperParameters) -> None:
        self.settings(hp)


class Tuner(keras_tuner.engine.base_tuner.BaseTuner):
    """Tries the defaults first, and resumes from `directory` with no trial lost or repeated.

    Args:
        hypermodel: A `MethodHyperModel`.
        directory: Where the search is kept.
        algorithm: `"bayesian"`, `"random"`, `"hyperband"` or `"grid"`.
        max_trials: May be raised when a search is resumed.
        seed: Of the proposals.
    """

    def __init__(
        self,
        hypermodel: LabelFreeHyperModel,
        directory: str | os.PathLike[str],
        algorithm: str = "bayesian",
        max_trials: int = 20,
        seed: int = 0,
    ) -> None:
        check_choice("tuner", algorithm, ORACLES)
        check_count("trials", max_trials)
        hp = keras_tuner.HyperParameters()
        hypermodel.declare_hyperparameters(hp)
        oracle = ORACLES[algorithm](
            objective=hypermodel.objective,
            max_trials=max_trials,
            hyperparameters=hp,
            seed=seed + 1,  # KerasTuner takes 0 for "any"
        )
        oracle.file = Path(directory, "oracle.json")
        defaults = hypermodel.defaults.as_json()
        oracle.defaults_in_space = all(each.default == defaults.get(each.name) for each in hp.space)
        if isinstance(oracle, GridOracle):
            oracle.space = hypermodel.space
        # Without the hypermodel, KerasTuner builds no model just to find the space.
        super().__init__(oracle, directory=os.fspath(directory), project_name="tuner")
        self.hypermodel, self.local_oracle = hypermodel, oracle
        self._was_idle = False
        if self.oracle is oracle:
            identity = {"tuner": algorithm, "objective": hypermodel.objective.name}
            self._claim(identity | {"space": hypermodel.space.stored(), "defaults": defaults})
            if oracle.file.exists():
                oracle.reload()

    def run_trial(self, trial: Trial, *args: Any, **kwargs: Any) -> dict[str, float]:
        hp = trial.hyperparameters
        model = self.hypermodel.build(hp)
        scores = self.hypermodel.fit(hp, model, *args, **kwargs)
        with replacing(self._model_file(trial)) as scratch:
            model.save(scratch)
        return scores

    def load_model(self, trial: Trial) -> keras.Model:
        return keras.saving.load_model(self._model_file(trial))

    def pre_create_trial(self) -> None:
        if self._was_idle:
            time.sleep(IDLE_WAIT_S)  # KerasTuner would ask the chief in a busy loop
        self._was_idle = True

    def on_trial_end(self, trial: Trial) -> None:
        self._was_idle = False
        super().on_trial_end(trial)
        if int(trial.trial_id) % self.hypermodel.trials_per_release == 0:
            release_memory()

    def save(self) -> None:
        """The oracle saves itself at every change, and there is no other state."""

    def _model_file(self, trial: Trial) -> Path:
        return Path(self.get_trial_dir(trial.trial_id), "model.keras")

    def _claim(self, identity: Config) -> None:
        """KerasTuner would go on with the old space without a word (keras-tuner#803)."""
        file = Path(self.project_dir, "identity.json")
        if not file.exists():
            write_json(file, plain(identity))
        elif changes := differences(read_json(file), plain(identity), ()):
            raise InputError(f"{self.directory} holds another search:\n  " + listed(changes))
