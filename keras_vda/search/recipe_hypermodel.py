"""Searches the last stage of a recipe. Like training, it sees no target label."""

import math

import keras_tuner

from keras_vda.common import Array
from keras_vda.search.directory import START, SearchDirectory
from keras_vda.search.oracles import LENGTH_SHARE
from keras_vda.search.spaces import check_space, method_space
from keras_vda.search.tuner import LabelFreeHyperModel
from keras_vda.selection.evidence import AUTO_AGREEMENT
from keras_vda.training.ensemble import Trained
from keras_vda.training.plan import AUTO, REFERENCE, Plan, setting_names
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import StageSettings
from keras_vda_launcher.spaces import Space


def space_of(plan: Plan, given: Space) -> Space:
    """The method's space and a range of rates around the recipe's, under the user's entries."""
    rate = plan.stages[-1].learning_rate
    space = method_space(plan.method, rate, given, setting_names(plan.method))
    check_space(space, lambda settings: varied(plan, settings))
    return space


def varied(plan: Plan, settings: StageSettings) -> Plan:
    """The plan of one trial. Source-only and FixBi's starting model stay as they are."""
    *earlier, last = plan.stages
    options = settings.only(*settings.options)
    stages = [each.varied(options) if each.method == plan.method else each for each in earlier]
    return plan.changed(stages=[*stages, last.varied(settings)])


class RecipeHyperModel(LabelFreeHyperModel):
    """A trial is a plan. Trials share the stages that they have in common.

    Args:
        directory: It has `auto`'s predictions by the time that a model is scored.

    Attributes:
        predictions: The probabilities for the target of the model that was scored last.
    """

    def __init__(
        self, runner: Runner, space: Space, objective: str, directory: SearchDirectory
    ) -> None:
        self.directory = directory
        self.runner, self.plan, self.predictor = runner, runner.plan, runner.predictor
        self.trials_per_release = 10 if self.plan.frozen else 1  # heads take little
        super().__init__(space, StageSettings(**self.plan.stages[-1].config()), objective)

    def changes(self, hp: keras_tuner.HyperParameters) -> StageSettings:
        """A trial's settings, with the shorter length that Hyperband may give it."""
        settings = self.settings(hp)
        # Checkpoints chosen by a weaker `auto` would leave the search's own little to choose from.
        if settings.given and self.plan.stages[-1].select == self.objective.name == AUTO_AGREEMENT:
            settings = StageSettings(select=None) | settings
        if (share := hp.values.get(LENGTH_SHARE, 1)) < 1:
            steps = (settings if "steps" in settings.given else self.plan.stages[-1]).steps
            return settings.changed(steps=math.ceil(share * steps))
        return settings

    def build(self, hp: keras_tuner.HyperParameters) -> Plan:
        return varied(self.plan, self.changes(hp))

    def fit(self, hp: keras_tuner.HyperParameters, plan: Plan) -> dict[str, float]:
        trained = self.runner.for_plan(plan).train(plan.stages[-1].name)
        if trained.selected_step == 0:
            self.predictor.extractor.progress.note("No checkpoint outscored the earlier model")
        scores, self.predictions = self.judged(trained)
        return scores

    def judged(self, trained: Trained) -> tuple[dict[str, float], Array]:
        """Its scores, and its probabilities for the target."""
        scores = self.predictor.evidence(trained, self.directory.predictions(AUTO)).scores()
        return scores, self.predictor.probabilities(trained, self.predictor.data.target)

    def for_comparison(self) -> dict[str, Trained]:
        """Trains what every trial shares. Returns source-only and any starting model."""
        self.runner.for_plan(self.plan)
        models = {REFERENCE: self.runner.train(REFERENCE)}
        if self.plan.baseline and (start := self.plan.stages[-1].starts_from):
            models[START] = self.runner.train(start)
        return models
