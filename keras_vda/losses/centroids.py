"""MSTN's moving centroid alignment (Xie et al., ICML 2018)."""

from typing import Any

from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_number
from keras_vda.losses.base import LossLayer, label_distribution
from keras_vda.saving import serializable


@serializable
class CentroidAlignment(LossLayer):
    """The mean squared distance between each class's moving centroids in the two domains.

    Target rows count for their top class. A class that is absent from a batch keeps its centroid.
    Centroids start at zero and are stored only when `training` is true. Source rows count by
    their `source_weights`, if any.

    >>> source, labels = np.array([[1.0], [3.0]]), np.array([0, 1])
    >>> target, logits = np.array([[1.0], [1.0]]), np.array([[1.0, 0], [0, 1]])
    >>> round(float(CentroidAlignment()(source, labels, target, logits)), 4)  # (0.3 × 2)² / 2
    0.18

    Args:
        momentum: The share of the stored centroid in the updated one.
    """

    weights_depend_on_inputs = True

    def __init__(self, momentum: float = 0.7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("momentum", momentum, high=1.0)
        self.momentum = momentum

    def build(self, source_shape: tuple[int, ...], target_logits_shape: tuple[int, ...]) -> None:
        shape = (target_logits_shape[-1], source_shape[-1])
        self.source_centroids, self.target_centroids = (
            self.add_weight(shape=shape, initializer="zeros", trainable=False, name=name)
            for name in ("source_centroids", "target_centroids")
        )

    def call(
        self,
        source: Tensor,
        source_labels: Tensor,
        target: Tensor,
        target_logits: Tensor,
        training: bool | None = None,
        source_weights: Tensor | None = None,
    ) -> Tensor:
        source_members = label_distribution(source_labels, target_logits)
        if source_weights is not None:
            source_members = source_members * source_weights[:, None]
        target_members = label_distribution(ops.argmax(target_logits, axis=-1), target_logits)
        source_centroids = self._moved(self.source_centroids, source, source_members)
        target_centroids = self._moved(self.target_centroids, target, target_members)
        if training:
            self.source_centroids.assign(ops.stop_gradient(source_centroids))
            self.target_centroids.assign(ops.stop_gradient(target_centroids))
        return ops.mean(ops.square(source_centroids - target_centroids))

    def _moved(self, centroids: Tensor, features: Tensor, members: Tensor) -> Tensor:
        centroids = ops.convert_to_tensor(centroids)
        counts = ops.sum(members, axis=0)[:, None]
        present = counts > 0
        means = ops.matmul(ops.transpose(members), features) / ops.where(present, counts, 1.0)
        moved = self.momentum * centroids + (1.0 - self.momentum) * means
        return ops.where(present, moved, centroids)

    def get_config(self) -> Config:
        return super().get_config() | {"momentum": self.momentum}
