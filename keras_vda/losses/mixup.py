"""FixBi's fixed-ratio mixup (Na et al., CVPR 2021, Eq. 1 and 2)."""

from typing import Any

import keras
from keras import ops

from keras_vda.common import Config, Tensor
from keras_vda.errors import check_number
from keras_vda.losses.base import LossLayer, cross_entropy
from keras_vda.saving import serializable


@serializable
class FixedRatioMixup(LossLayer):
    """Cross-entropy of a blend of two domains against the same blend of their labels.

    Blend the inputs with `mix`, run the network, and call the layer on its logits.

    >>> mixup = FixedRatioMixup(ratio=0.7)
    >>> round(float(mixup(np.log([[0.5, 0.25, 0.25]]), np.array([0]), np.array([1]))), 4)
    0.9011

    Args:
        ratio: The source's share of the blend.
    """

    def __init__(self, ratio: float = 0.7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_number("ratio", ratio, high=1.0)
        self.ratio = ratio

    def mix(self, source: Tensor, target: Tensor, ratio: Tensor | None = None) -> Tensor:
        """Blend row i of `source` with row i of `target`; both may be nests of tensors.

        A `ratio`, here and in the call, replaces the layer's own.
        """
        return keras.tree.map_structure(
            lambda s, t: self._blend(ops.cast(s, self.dtype), ops.cast(t, self.dtype), ratio),
            source,
            target,
        )

    def call(
        self,
        logits: Tensor,
        source_labels: Tensor,
        target_labels: Tensor,
        source_weights: Tensor | None = None,
        ratio: Tensor | None = None,
    ) -> Tensor:
        source_loss = cross_entropy(source_labels, logits)
        if source_weights is not None:
            source_loss = source_loss * source_weights
        return ops.mean(self._blend(source_loss, cross_entropy(target_labels, logits), ratio))

    def _blend(self, source: Tensor, target: Tensor, ratio: Tensor | None) -> Tensor:
        ratio = self.ratio if ratio is None else ratio
        return ratio * source + (1.0 - ratio) * target

    def get_config(self) -> Config:
        return super().get_config() | {"ratio": self.ratio}
