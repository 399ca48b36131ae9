"""Domain adaptation for Keras 3: Minimum Class Confusion and FixBi on any backend."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_vda import losses, selection
from keras_vda.data.pairing import pair
from keras_vda.errors import InputError
from keras_vda.methods import (
    DANN,
    MCC,
    MSTN,
    FixBi,
    InversePowerDecay,
    Method,
    PaperSGD,
    SourceOnly,
)
from keras_vda.networks import Classifier
from keras_vda.runs.progress import Progress
from keras_vda.runs.run import Prediction, Run, load_run
from keras_vda.runs.training import train

if TYPE_CHECKING:
    from keras_vda import search
    from keras_vda.search import tune

__version__ = "0.1.0"

__all__ = [
    "DANN",
    "MCC",
    "MSTN",
    "Classifier",
    "FixBi",
    "InputError",
    "InversePowerDecay",
    "Method",
    "PaperSGD",
    "Prediction",
    "Progress",
    "Run",
    "SourceOnly",
    "load_run",
    "losses",
    "pair",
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
