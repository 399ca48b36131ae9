"""Domain adaptation for Keras 3: Minimum Class Confusion and FixBi on any backend."""

from keras_vda import losses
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
    "train",
]
