"""Domain-adaptation methods as Keras models, and the registry that names them."""

from keras_vda.methods.base import Batch, Method, Terms
from keras_vda.methods.dann import DANN
from keras_vda.methods.fixbi import FixBi
from keras_vda.methods.mcc import MCC
from keras_vda.methods.mstn import MSTN
from keras_vda.methods.optimizer import InversePowerDecay, PaperSGD
from keras_vda.methods.source_only import SourceOnly

METHODS: dict[str, type[Method]] = {
    "source-only": SourceOnly,
    "mcc": MCC,
    "dann": DANN,
    "mstn": MSTN,
    "fixbi": FixBi,
}

__all__ = [
    "DANN",
    "MCC",
    "METHODS",
    "MSTN",
    "Batch",
    "FixBi",
    "InversePowerDecay",
    "Method",
    "PaperSGD",
    "SourceOnly",
    "Terms",
]
