"""Domain adaptation for Keras 3: Minimum Class Confusion and FixBi on any backend."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_vda import losses, selection
from keras_vda.auto.estimator import AutoClassifier
from keras_vda.data.feeding.pairing import pair
from keras_vda.errors import InputError
from keras_vda.methods import (
    AFN,
    CDAN,
    CDANE,
    DAN,
    DANN,
    JAN,
    MCC,
    MCD,
    MDD,
    MSTN,
    PADA,
    FixBi,
    InversePowerDecay,
    Method,
    MinEnt,
    PaperSGD,
    SourceOnly,
    create_method,
    regularizers,
)
from keras_vda.networks import Classifier
from keras_vda.reporting import diagnostics
from keras_vda.runs.prediction import Prediction
from keras_vda.runs.run import Run, load_run
from keras_vda.runs.training import train
from keras_vda.training.progress import Progress

if TYPE_CHECKING:
    from keras_vda import search
    from keras_vda.search import tune

__version__ = "0.1.0"

__all__ = [
    "AFN",
    "CDAN",
    "CDANE",
    "DAN",
    "DANN",
    "JAN",
    "MCC",
    "MCD",
    "MDD",
    "MSTN",
    "PADA",
    "AutoClassifier",
    "Classifier",
    "FixBi",
    "InputError",
    "InversePowerDecay",
    "Method",
    "MinEnt",
    "PaperSGD",
    "Prediction",
    "Progress",
    "Run",
    "SourceOnly",
    "create_method",
    "diagnostics",
    "load_run",
    "losses",
    "pair",
    "regularizers",
    "search",
    "selection",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Only those who search pay for importing KerasTuner."""
    if name not in ("search", "tune"):
        raise AttributeError(f"module 'keras_vda' has no attribute {name!r}")
    module = importlib.import_module("keras_vda.search")
    return module if name == "search" else module.tune
