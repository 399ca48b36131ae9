"""Domain-adaptation methods as Keras models, and the registry that names them."""

from keras_vda.methods import regularizers
from keras_vda.methods.afn import AFN
from keras_vda.methods.base import Method
from keras_vda.methods.cdan import CDAN, CDANE
from keras_vda.methods.dan import DAN
from keras_vda.methods.dann import DANN
from keras_vda.methods.fixbi import FixBi
from keras_vda.methods.jan import JAN
from keras_vda.methods.mcc import MCC
from keras_vda.methods.mcd import MCD
from keras_vda.methods.mdd import MDD
from keras_vda.methods.minent import MinEnt
from keras_vda.methods.mstn import MSTN
from keras_vda.methods.optimizer import InversePowerDecay, PaperSGD
from keras_vda.methods.pada import PADA
from keras_vda.methods.registry import METHODS, create_method
from keras_vda.methods.source_only import SourceOnly
from keras_vda.methods.terms import Batch, Outputs, Terms, Update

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
    "METHODS",
    "MSTN",
    "PADA",
    "Batch",
    "FixBi",
    "InversePowerDecay",
    "Method",
    "MinEnt",
    "Outputs",
    "PaperSGD",
    "SourceOnly",
    "Terms",
    "Update",
    "create_method",
    "regularizers",
]
