"""The papers' network: a pretrained backbone under a bottleneck head."""

import os
from typing import Any, Self

import keras

from keras_vda.common import Config, Tensor
from keras_vda.networks.backbones import load_backbone
from keras_vda.networks.graph import new_inputs
from keras_vda.networks.heads import build_head
from keras_vda.networks.positions import freeze_unsaved_weights
from keras_vda.networks.surgery import feature_tap
from keras_vda.saving import serializable


@serializable
class Classifier(keras.Model):
    """Maps RGB pixels in 0–255 to logits, through its `backbone` and its `head`.

    Args:
        backbone: Anything that `load_backbone` takes: a name, an address, a folder or a model.
        num_classes: The number of logits.
        image_size: The side of the square input images.
        bottleneck: The width of the head's hidden layer.
        head_style: `"tllib"` or `"official"`; see `build_head`.
        include_top: Keep a softmax or sigmoid that the backbone ends in, and the layer before it.
    """

    def __init__(
        self,
        backbone: str | os.PathLike[str] | keras.Model,
        num_classes: int,
        image_size: int = 224,
        bottleneck: int = 256,
        head_style: str = "tllib",
        include_top: bool = False,
        **kwargs: Any,
    ) -> None:
        body = load_backbone(backbone, image_size, include_top)
        freeze_unsaved_weights(body)
        for weight in body.weights:
            weight.in_backbone = True  # `PaperSGD` gives these their own rate
        head = build_head(body.outputs[0].shape[-1], num_classes, bottleneck, head_style)
        inputs = new_inputs(body)
        super().__init__(inputs, head(body(inputs)), **kwargs)
        self.backbone = body
        self.head = head
        self.num_classes = num_classes
        self.image_size = image_size
        self.bottleneck = bottleneck
        self.head_style = head_style

    def features_and_logits(
        self, inputs: Tensor, training: bool | None = None
    ) -> tuple[Tensor, Tensor]:
        """The bottleneck's output, which DANN and its kin align, and the logits."""
        return feature_tap(self.head)(self.backbone(inputs, training=training), training)

    def get_config(self) -> Config:
        return {
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "num_classes": self.num_classes,
            "image_size": self.image_size,
            "bottleneck": self.bottleneck,
            "head_style": self.head_style,
            "name": self.name,
        }

    @classmethod
    def from_config(cls, config: Config) -> Self:
        backbone = keras.saving.deserialize_keras_object(config["backbone"])
        # The saved backbone is the one that the head was trained on, whatever it ends in.
        return cls(**config | {"backbone": backbone}, include_top=True)
