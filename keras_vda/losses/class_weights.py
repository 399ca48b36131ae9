"""PADA's estimate of which classes the target holds (Cao et al., ECCV 2018)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_positive
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable


@serializable
class ClassWeights(LossLayer):
    """Returns a weight for each class, at first 1, and adds the batch to its tally of predictions.

    When `refresh` is true, the tally over its largest entry becomes the weights of later calls.

    >>> layer, logits = ClassWeights(temperature=1.0), np.log([[0.8, 0.2]])
    >>> [round(float(layer(logits, refresh=True)[1]), 4) for _ in range(2)]
    [1.0, 0.25]

    Args:
        temperature: Divides the logits.
    """

    weights_depend_on_inputs = True

    def __init__(self, temperature: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive("temperature", temperature)
        self.temperature = temperature

    def build(self, logits_shape: tuple[int, ...]) -> None:
        self.current, self.tally = (
            self.add_weight(shape=logits_shape[-1:], initializer=start, trainable=False, name=name)
            for name, start in (("current", "ones"), ("tally", "zeros"))
        )

    def call(self, logits: Tensor, refresh: Tensor = False) -> Tensor:
        weights = ops.copy(self.current)
        shares = ops.mean(ops.softmax(logits / self.temperature), axis=0)
        tally = self.tally + ops.stop_gradient(shares)
        self.current.assign(ops.where(refresh, tally / ops.max(tally), weights))
        self.tally.assign(ops.where(refresh, 0.0, tally))
        return weights

    def get_config(self) -> Config:
        return super().get_config() | {"temperature": self.temperature}
