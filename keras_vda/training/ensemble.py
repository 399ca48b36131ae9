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

    def temper(self, temperature: float) -> None:
        """Divides the first member's logits."""
        last_layer = self.members[0].head.layers[-1]
        last_layer.set_weights([weight / temperature for weight in last_layer.get_weights()])


def members_of(method: Method, frozen_backbone: keras.Model) -> list[Member]:
    """One member for each network whose predictions the method averages."""
    return [
        Member(net.backbone, net.head)
        if isinstance(net, Classifier)
        else Member(frozen_backbone, net)
        for net in method.ensemble()
    ]


def assemble(members: list[Member], image_size: int) -> keras.Model:
    """Pixels in, probabilities out, with no layer of ours. A shared backbone runs once."""
    pixels = keras.Input((image_size, image_size, 3), name="pixels")
    features: dict[int, keras.KerasTensor] = {}
    votes = dict.fromkeys(members)
    for number, member in enumerate(votes, 1):
        backbone, head = member
        suffix = f"_{number}" if number > 1 else ""
        if id(backbone) not in features:
            backbone.name = f"backbone{suffix}"
            features[id(backbone)] = keras.layers.Identity(name=FEATURES + suffix)(backbone(pixels))
        head.name = f"head{suffix}"
        name = "probabilities" if len(members) == 1 else f"vote{suffix}"
        logits = head(features[id(backbone)])
        votes[member] = keras.layers.Softmax(name=name, dtype="float32")(logits)
    outputs = [votes[member] for member in members]
    if len(outputs) > 1:
        outputs = [keras.layers.Average(name="probabilities", dtype="float32")(outputs)]
    return keras.Model(pixels, outputs[0], name="classifier")


def members_in(model: keras.Model) -> list[Member]:
    """The backbones and heads of an assembled model."""
    layers, members = {layer.name: layer for layer in model.layers}, []
    for name in sorted(name for name in layers if name.startswith("head")):
        backbone = layers.get(name.replace("head", "backbone"), layers["backbone"])
        vote = layers.get(name.replace("head", "vote"))
        count = sum(each is vote.output for each in layers["probabilities"].input) if vote else 1
        members += [Member(backbone, layers[name])] * count
    return members
