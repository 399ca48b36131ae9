"""The model that has seen only the source."""

from keras_vda.auto.candidates.base import Candidate, Context
from keras_vda.common import Array
from keras_vda.training.plan import REFERENCE, StageSpec


class SourceOnly(Candidate):
    name, kind, stage = REFERENCE, "unadapted", StageSpec(REFERENCE, REFERENCE)

    def predict(self, context: Context) -> Array:
        return context.unadapted
