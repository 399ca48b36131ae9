"""CDAN's conditioning of features on predictions (Long et al., NeurIPS 2018)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_count
from keras_vda.losses.base import LossLayer
from keras_vda.saving import serializable


@serializable
class MultilinearMap(LossLayer):
    """Each row's outer product of probabilities and features. No gradient reaches the logits.

    >>> MultilinearMap()(np.ones((2, 5)), np.zeros((2, 3))).shape[1]
    15

    Args:
        random_width: Give a random projection of that product, of this width, instead.
    """

    weights_depend_on_inputs = True

    def __init__(self, random_width: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if random_width is not None:
            check_count("random_width", random_width)
        self.random_width = random_width

    def build(self, features_shape: tuple[int, ...], logits_shape: tuple[int, ...]) -> None:
        if self.random_width:
            self.feature_projection, self.class_projection = (
                self.add_weight(
                    shape=(shape[-1], self.random_width),
                    initializer=keras.initializers.RandomNormal(stddev=1.0),
                    trainable=False,
                    name=name,
                )
                for name, shape in (("features", features_shape), ("classes", logits_shape))
            )

    def call(self, features: Tensor, logits: Tensor) -> Tensor:
        probabilities = ops.stop_gradient(ops.softmax(logits))
        if self.random_width:
            projected = ops.matmul(features, self.feature_projection) / self.random_width**0.5
            return projected * ops.matmul(probabilities, self.class_projection)
        product = probabilities[:, :, None] * features[:, None, :]
        return ops.reshape(product, (-1, logits.shape[-1] * features.shape[-1]))

    def get_config(self) -> Config:
        return super().get_config() | {"random_width": self.random_width}
