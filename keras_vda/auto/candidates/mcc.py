"""Heads trained with Minimum Class Confusion."""

from keras_vda.auto.candidates.base import Candidate, Context
from keras_vda.common import Array
from keras_vda.training.plan import StageSpec

STRONG_WEIGHT = 3.0  # times the recipe's


class MCCHead(Candidate):
    kind = "balanced"

    def __init__(self, name: str, replica: int) -> None:
        self.name, self.stage = name, StageSpec(name, "mcc", replica=replica)

    def predict(self, context: Context) -> Array:
        return context.train(self.name, context.present)


class StrongMCCHead(MCCHead):
    """MCC gives every class some images, so a strong one must be kept to the classes present."""

    needs_classes = True

    def __init__(self, name: str, replica: int) -> None:
        self.name = name
        self.stage = StageSpec(
            name, "mcc", replica=replica, needs_predictions=True, weight_factor=STRONG_WEIGHT
        )
