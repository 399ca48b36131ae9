"""The target's features, aligned with the source's classes."""

from keras_vda.auto.alignment import align
from keras_vda.auto.candidates.base import Candidate, Context
from keras_vda.common import Array


class Aligned(Candidate):
    name, kind = "aligned", "aligned"

    def predict(self, context: Context) -> Array:
        return align(context.near, context.unadapted)
