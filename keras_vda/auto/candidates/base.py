"""What a candidate is given, and what it must give."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

from keras_vda.auto.neighborhood import Neighborhood
from keras_vda.common import Array
from keras_vda.training.plan import StageSpec

# The vote weighs these three. Within each, the candidates count alike.
Kind: TypeAlias = Literal["unadapted", "aligned", "balanced"]


class Context(NamedTuple):
    """Each array of probabilities has a row for each of `near.target`, and all the classes."""

    near: Neighborhood
    unadapted: Array  # source-only's probabilities
    present: Array  # a flag for each class that the target seems to hold
    train: Callable[[str, Array], Array]  # a stage's probabilities, from the flagged classes only


class Candidate(ABC):
    """One opinion on the target's classes.

    Attributes:
        kind: Whether it leaves the target as it is, aligns it, or expects even classes.
        stage: What the plan must hold for it, if it trains.
        needs_classes: It waits until the other candidates have shown which classes are `present`.
    """

    name: str
    kind: Kind
    stage: StageSpec | None = None
    needs_classes = False

    @abstractmethod
    def predict(self, context: Context) -> Array:
        """The probabilities of the target's images."""
