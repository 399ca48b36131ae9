"""Hyperparameter search with KerasTuner, steered by label-free scores."""

from keras_vda.search.method_hypermodel import MethodHyperModel
from keras_vda.search.results import Search
from keras_vda.search.searching import tune
from keras_vda.search.tuner import Tuner

__all__ = ["MethodHyperModel", "Search", "Tuner", "tune"]
