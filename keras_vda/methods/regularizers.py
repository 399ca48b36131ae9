"""Terms that attach to any method, as in `DANN(network, regularizers="mcc")`."""

from collections.abc import Iterable
from typing import Any

from keras_vda import losses
from keras_vda.common import Config, Tensor
from keras_vda.errors import check_choice, check_number
from keras_vda.losses.base import LossLayer
from keras_vda.methods.terms import Outputs
from keras_vda.saving import serializable


class Regularizer(LossLayer):
    """A weighted loss of one network's outputs, logged as `term`."""

    term: str
    uses_features = False
    search_space: Config = {}

    def __init__(self, weight: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("weight", weight)
        self.weight = weight

    def penalty(self, source: Outputs, target: Outputs) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> Config:
        return super().get_config() | {"weight": self.weight}


@serializable
class ClassConfusion(Regularizer):
    """MCC's term, with the arguments of `vda.MCC`."""

    term = "mcc_loss"
    search_space = {
        "temperature": {"min": 1.0, "max": 5.0},
        "weight": {"min": 0.25, "max": 4.0, "log": True},
    }

    def __init__(self, temperature: float = 2.5, weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(weight, **kwargs)
        self.confusion = losses.MinimumClassConfusion(temperature)

    def penalty(self, source: Outputs, target: Outputs) -> Tensor:
        return self.weight * self.confusion(target.logits)

    def get_config(self) -> Config:
        return super().get_config() | {"temperature": self.confusion.temperature}


@serializable
class Entropy(Regularizer):
    """MinEnt's term, with the arguments of `vda.MinEnt`."""

    term = "minent_loss"
    search_space = {
        "temperature": {"min": 1.0, "max": 5.0},
        "weight": {"min": 0.02, "max": 1.0, "log": True},
    }

    def __init__(self, temperature: float = 1.0, weight: float = 0.1, **kwargs: Any) -> None:
        super().__init__(weight, **kwargs)
        self.entropy = losses.MinimumEntropy(temperature)

    def penalty(self, source: Outputs, target: Outputs) -> Tensor:
        return self.weight * self.entropy(target.logits)

    def get_config(self) -> Config:
        return super().get_config() | {"temperature": self.entropy.temperature}


@serializable
class Spectral(Regularizer):
    """BSP: the largest squared singular value of each domain's features."""

    term = "bsp_loss"
    uses_features = True
    search_space = {"weight": {"min": 2e-5, "max": 2e-3, "log": True}}

    def __init__(self, weight: float = 2e-4, **kwargs: Any) -> None:
        super().__init__(weight, **kwargs)
        self.spectral = losses.SpectralPenalty()

    def penalty(self, source: Outputs, target: Outputs) -> Tensor:
        return self.weight * (self.spectral(source.features) + self.spectral(target.features))


REGULARIZERS: dict[str, type[Regularizer]] = {
    "mcc": ClassConfusion,
    "minent": Entropy,
    "bsp": Spectral,
}


def as_regularizers(given: str | Regularizer | Iterable[str | Regularizer]) -> list[Regularizer]:
    found = []
    for each in [given] if isinstance(given, str | Regularizer) else given:
        if not isinstance(each, Regularizer):
            check_choice("regularizer", each, REGULARIZERS)
            each = REGULARIZERS[each]()  # type: ignore[call-arg]
        found.append(each)
    return found
