"""Searches the last stage of a recipe. Like training, it sees no target label."""

import math
from functools import cached_property

import keras_tuner

from keras_vda.common import Array, Config
from keras_vda.errors import check_choice
from keras_vda.methods.registry import search_space
from keras_vda.search.oracles import LENGTH_SHARE
from keras_vda.search.spaces import overlaid, rate_range
from keras_vda.search.tuner import LabelFreeHyperModel, check_space
from keras_vda.training.plan import REFERENCE, Plan, setting_names
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import StageSettings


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
    options = {key: value for key, value in settings.items() if key not in StageSettings.about()}
    stages = [each.varied(**options) if each.method == plan.method else each for each in earlier]
    return plan.changed(stages=[*stages, last.varied(**settings)])


class RecipeHyperModel(LabelFreeHyperModel):
    """A trial is a plan. Trials share the stages that they have in common.

    Attributes:
        predictions: The probabilities for the target of the model that was scored last.
    """

    def __init__(self, runner: Runner, space: Config, objective: str) -> None:
        self.runner, self.plan, self.predictor = runner, runner.plan, runner.predictor
        own = self.plan.stages[-1].config()
        super().__init__(space, {name: own.get(name) for name in space}, objective)

    def changes(self, hp: keras_tuner.HyperParameters) -> Config:
        """A trial's settings, with the shorter length that Hyperband may give it."""
        settings = self.settings(hp)
        if (share := hp.values.get(LENGTH_SHARE, 1)) < 1:
            settings["steps"] = math.ceil(share * settings.get("steps", self.plan.stages[-1].steps))
        return settings

    def build(self, hp: keras_tuner.HyperParameters) -> Plan:
        return varied(self.plan, self.changes(hp))

    def fit(self, hp: keras_tuner.HyperParameters, plan: Plan) -> dict[str, float]:
        trained = self.runner.for_plan(plan).train(plan.stages[-1].name)
        evidence = self.predictor.evidence(trained, self.unadapted)
        self.predictions = self.predictor.probabilities(trained, self.predictor.data.target)
        return evidence.scores()

    def prepare(self) -> dict[str, float]:
        """Train what every trial shares, and return source-only's scores."""
        self.runner.for_plan(self.plan)
        return self.predictor.evidence(self.runner.train(REFERENCE)).scores()

    @cached_property
    def unadapted(self) -> Array:
        return self.predictor.probabilities(
            self.runner.train(REFERENCE), self.predictor.data.target
        )
