"""A stage's result as backbones and heads, and as the plain Keras model that a run ships."""

from typing import NamedTuple

import keras

from keras_vda.common import Config
from keras_vda.methods import Method
from keras_vda.networks import Classifier

FEATURES = "features"  # the layer of an assembled model that shows its first backbone's output


class Member(NamedTuple):
    backbone: keras.Model
    head: keras.Model


class Trained(NamedTuple):
    members: list[Member]
    frozen: bool
    history: list[Config] = []
    restored_steps: int = 0
    selected_step: int | None = None


def members_of(method: Method, frozen_backbone: keras.Model) -> list[Member]:
    """One member for each network whose predictions the method averages."""
    return [
        Member(net.backbone, net.head)
        if isinstance(net, Classifier)
        else Member(frozen_backbone, net)
        for net in method.ensemble
    ]


def assemble(members: list[Member], image_size: int) -> keras.Model:
    """Pixels in, probabilities out, with no layer of ours. A shared backbone runs once."""
    pixels = keras.Input((image_size, image_size, 3), name="pixels")
    features: dict[int, keras.KerasTensor] = {}
    votes = []
    for number, (backbone, head) in enumerate(members, 1):
        suffix = f"_{number}" if number > 1 else ""
        if id(backbone) not in features:
            backbone.name = f"backbone{suffix}"
            features[id(backbone)] = keras.layers.Identity(name=FEATURES + suffix)(backbone(pixels))
        head.name = f"head{suffix}"
        name = "probabilities" if len(members) == 1 else f"vote{suffix}"
        votes.append(keras.layers.Softmax(name=name, dtype="float32")(head(features[id(backbone)])))
    if len(votes) > 1:
        votes = [keras.layers.Average(name="probabilities", dtype="float32")(votes)]
    return keras.Model(pixels, votes[0], name="classifier")


def members_in(model: keras.Model) -> list[Member]:
    """The backbones and heads of an assembled model."""
    layers, members = {layer.name: layer for layer in model.layers}, []
    for name in sorted(name for name in layers if name.startswith("head")):
        backbone = layers.get(name.replace("head", "backbone"), layers["backbone"])
        members.append(Member(backbone, layers[name]))
    return members
