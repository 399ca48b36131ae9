"""Hyperparameter search with KerasTuner, steered by label-free scores."""

import os

from keras_vda.search.method_hypermodel import MethodHyperModel
from keras_vda.search.results import Search
from keras_vda.search.searching import tune
from keras_vda.search.tuner import Tuner
from keras_vda_launcher.backends import MEMORY_ON_DEMAND

__all__ = ["MethodHyperModel", "Search", "Tuner", "tune"]

# A chief must leave the GPU's memory to its workers, and can say so only before it first computes.
for _name, _value in MEMORY_ON_DEMAND.items():
    os.environ.setdefault(_name, _value)
