"""Searches a method's settings for any network and any input, through `model.fit`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import keras_tuner

from keras_vda.data.feeding.pairing import Pairs
from keras_vda.errors import check_count, check_positive
from keras_vda.methods import InversePowerDecay, Method, PaperSGD, create_method
from keras_vda.methods.registry import method_arguments
from keras_vda.networks import build_head
from keras_vda.search.oracles import LENGTH_SHARE
from keras_vda.search.spaces import check_space, method_space
from keras_vda.search.tuner import LabelFreeHyperModel
from keras_vda.selection import DEFAULT_SCORE, LabelFreeScores
from keras_vda.training.plan import option_names, with_steps
from keras_vda_launcher.fields import Arguments
from keras_vda_launcher.settings import StageSettings
from keras_vda_launcher.spaces import Space


class MethodHyperModel(LabelFreeHyperModel):
    """For `keras_vda.search.Tuner`, or for a stock KerasTuner tuner with this one's `objective`.

    Args:
        method: A name that `--method` takes.
        build_network: Returns a new network for each trial; for FixBi, the adapted one.
        pairs: The `vda.pair` to train on.
        epochs: The length of a trial.
        objective: The name of a label-free score.
        source_val: Held-out source rows, for the scores that need them.
        space: Entries that replace those of the method's own space.
        optimizer: Makes the optimiser from a learning rate; by default the papers'.
        learning_rate: That of the first trial.
        seed: Every trial starts from the same weights.
        **arguments: Of the method, for the first trial and for what is not searched.
    """

    def __init__(
        self,
        method: str,
        build_network: Callable[[], keras.Model],
        pairs: Pairs,
        epochs: int,
        objective: str = DEFAULT_SCORE,
        source_val: Any = None,
        space: Mapping[str, object] | None = None,
        optimizer: Callable[[float], keras.Optimizer] | None = None,
        learning_rate: float = 0.005,
        seed: int = 0,
        **arguments: Any,
    ) -> None:
        check_count("epochs", epochs)
        check_positive("learning_rate", learning_rate)
        self.method, self.build_network, self.pairs = method, build_network, pairs
        self.epochs, self.seed, self.arguments = epochs, seed, Arguments(arguments)
        self.optimizer = optimizer or (lambda rate: PaperSGD(InversePowerDecay(rate)))
        self.scores = LabelFreeScores(pairs, objective, source_val)
        names = ["learning_rate", *option_names(method)]
        searched = method_space(method, learning_rate, Space.read(space or {}), names)
        defaults = method_arguments(method) | arguments | {"learning_rate": learning_rate}
        super().__init__(searched, StageSettings.of(**defaults), self.scores.names[0])
        self.learning_rate = learning_rate
        keras.utils.set_random_seed(seed)
        self.scores.neighbors(build_network())  # so that every trial is measured against the same
        check_space(searched, lambda trial: self._compiled(build_head(2, 2, 2), trial, epochs))

    def build(self, hp: keras_tuner.HyperParameters) -> Method:
        keras.utils.set_random_seed(self.seed)
        return self._compiled(self.build_network(), self.settings(hp), self._epochs(hp))

    def fit(
        self, hp: keras_tuner.HyperParameters, model: Method, **kwargs: Any
    ) -> dict[str, float]:
        model.fit(self.pairs, **{"epochs": self._epochs(hp), "verbose": 0} | kwargs)
        return self.scores.measure(model)

    def _epochs(self, hp: keras_tuner.HyperParameters) -> int:
        return math.ceil(self.epochs * hp.values.get(LENGTH_SHARE, 1))

    def _compiled(self, network: keras.Model, settings: StageSettings, epochs: int) -> Method:
        rate = settings.learning_rate if "learning_rate" in settings.given else self.learning_rate
        steps = epochs * len(self.pairs)
        arguments = with_steps(self.arguments, steps) | with_steps(settings.options, steps)
        model = create_method(self.method, network, **arguments)
        model.compile(self.optimizer(rate))
        return model
