"""Searches the last stage of a recipe. Like training, it sees no target label."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import keras_tuner

from keras_vda.common import Array, Config
from keras_vda.errors import check_choice
from keras_vda.methods import Method
from keras_vda.methods.registry import search_space
from keras_vda.runs.ensemble import Member
from keras_vda.runs.plan import STAGE_SETTINGS, Plan, Stage, setting_names
from keras_vda.runs.stages import Trained, Trainer
from keras_vda.search.oracles import LENGTH_SHARE
from keras_vda.search.spaces import overlaid, rate_range
from keras_vda.search.tuner import LabelFreeHyperModel, check_space


def space_of(plan: Plan, given: Config | None) -> Config:
    """The method's space and a range of rates around the recipe's, under the user's entries."""
    rate = rate_range(plan.stages[-1].learning_rate)
    space = overlaid(search_space(plan.method) | {"learning_rate": rate}, given)
    for name in space:
        check_choice(f"{plan.method} setting to search", name, setting_names(plan.method))
    check_space(space, lambda settings: varied(plan, settings))
    return space


def varied(plan: Plan, settings: Config) -> Plan:
    """The plan of one trial. Source-only and FixBi's starting model stay as they are."""
    *earlier, last = plan.stages
    arguments = {key: value for key, value in settings.items() if key not in STAGE_SETTINGS}
    stages = [each.changed(arguments) if each.method == plan.method else each for each in earlier]
    return replace(plan, stages=[*stages, last.changed(settings)])


class RecipeHyperModel(LabelFreeHyperModel):
    """Stages are kept in `checkpoints` by what decides them, so trials share whatever they can.

    Attributes:
        predictions: The probabilities for the target of the model that was scored last.
    """

    def __init__(self, trainer: Trainer, space: Config, objective: str, checkpoints: Path) -> None:
        self.trainer, self.plan, self.checkpoints = trainer, trainer.plan, checkpoints
        own = self.plan.stages[-1].settings()
        super().__init__(space, {name: own.get(name) for name in space}, objective)
        self._shared: dict[str, Trained] = {}

    def changes(self, hp: keras_tuner.HyperParameters) -> Config:
        """A trial's settings, with the shorter length that Hyperband may give it."""
        settings = self.settings(hp)
        if (share := hp.values.get(LENGTH_SHARE, 1)) < 1:
            settings["steps"] = math.ceil(share * settings.get("steps", self.plan.stages[-1].steps))
        return settings

    def build(self, hp: keras_tuner.HyperParameters) -> Method:
        plan = varied(self.plan, self.changes(hp))
        return self.trainer.build(plan.stages[-1], self._start(plan, plan.stages[-1]))

    def fit(self, hp: keras_tuner.HyperParameters, model: Method) -> dict[str, float]:
        plan = varied(self.plan, self.changes(hp))
        stage = plan.stages[-1]
        checkpoint = self.checkpoints / plan.checkpoint_name(stage)
        trained = self.trainer.fit(stage, model, self._start(plan, stage), checkpoint)
        evidence = self.trainer.evidence(trained, self.unadapted)
        self.predictions = self.trainer.probabilities(trained, self.trainer.data.target)
        return evidence.scores()

    def prepare(self) -> dict[str, float]:
        """Train what every trial shares, and return source-only's scores."""
        self._start(self.plan, self.plan.stages[-1])
        self.predictions = self.unadapted
        return self.trainer.evidence(self._trained(self.plan, self.plan.reference)).scores()

    @cached_property
    def unadapted(self) -> Array:
        reference = self._trained(self.plan, self.plan.reference)
        return self.trainer.probabilities(reference, self.trainer.data.target)

    def _start(self, plan: Plan, stage: Stage) -> Member | None:
        if stage.starts_from in self.trainer.adopted:
            return self.trainer.adopted[stage.starts_from].members[0]
        *ancestors, _ = plan.lineage(stage)
        return self._trained(plan, ancestors[-1]).members[0] if ancestors else None

    def _trained(self, plan: Plan, stage: Stage) -> Trained:
        name = plan.checkpoint_name(stage)
        trained = self._shared.get(name)
        if trained is None:
            trained = self.trainer.train(stage, self._start(plan, stage), self.checkpoints / name)
        if stage in self.plan.stages:
            self._shared[name] = trained
        return trained
