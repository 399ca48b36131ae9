"""Trains keras_vda and the reference from the same weights, on the same batches."""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np
import torch
from speed import torch_networks
from torch import Tensor, nn

import keras_vda as vda
from agreement import reference
from keras_vda.backends.layers import layers_of_kind
from keras_vda.common import Array, Config
from keras_vda.data.feeding.pairing import PairedBatch
from keras_vda.methods import InversePowerDecay, Method

WEIGHTED = keras.layers.Conv2D, keras.layers.BatchNormalization, keras.layers.Dense


class Course(NamedTuple):
    """Each step's loss, and how far each trained weight has moved by the end."""

    losses: Array
    moves: Array

    def gaps(self, exact: "Course") -> tuple[float, float]:
        """The largest relative error of a loss, and the relative error of the whole move."""
        move = np.linalg.norm(self.moves - exact.moves) / np.linalg.norm(exact.moves)
        return float(np.abs(self.losses / exact.losses - 1).max()), float(move)


class Comparison:
    """FixBi warms up for half of the batches.

    Args:
        network: A ResNet of bottleneck blocks, so many in each stack. It is not changed.
        decay: Of MCC's learning rate.
    """

    def __init__(
        self,
        method: str,
        network: vda.Classifier,
        blocks: tuple[int, ...],
        batches: Sequence[PairedBatch],
        decay: float = 0.0,
    ) -> None:
        self.method, self.network, self.blocks = method, network, blocks
        self.batches, self.decay = batches, decay

    def ours(self) -> tuple[Course, list[Config]]:
        """And each step's terms."""
        model = self._model()
        logs = [model.train_on_batch(*batch, return_dict=True) for batch in self.batches]
        networks = nn.ModuleList(map(self._in_torch, model.networks))
        return Course(np.array([each["loss"] for each in logs]), self._moves(networks)), logs

    def plain(self, dtype: torch.dtype) -> Course:
        networks, steps = self._plain_steps(dtype)
        return Course(np.array(list(steps)), self._moves(networks))

    def stepwise_gaps(self) -> tuple[float, float]:
        """The largest `Course.gaps` of a step, if the reference starts each from our weights.

        Then rounding errors cannot grow. The reference keeps its own momentum and temperatures.
        """
        model, (theirs, steps), gaps = self._model(), self._plain_steps(torch.float32), []
        for batch in self.batches:
            start, plain_loss = _flat(theirs), next(steps)
            loss = model.train_on_batch(*batch, return_dict=True)["loss"]
            ours = nn.ModuleList(map(self._in_torch, model.networks))
            own = Course(np.array(loss), _flat(ours) - start)
            gaps.append(own.gaps(Course(np.array(plain_loss), _flat(theirs) - start)))
            theirs.load_state_dict(ours.state_dict())
        losses, moves = zip(*gaps, strict=True)
        return max(losses), max(moves)

    def _model(self) -> Method:
        if self.method == "mcc":
            model = vda.MCC(vda.Classifier.from_config(self.network.get_config()))
            model.network.set_weights(self.network.get_weights())
            model.compile(vda.PaperSGD(InversePowerDecay(0.005, self.decay)))
        else:
            model = vda.FixBi(self.network, warmup_steps=len(self.batches) // 2)
            model.compile()
        return model

    def _plain_steps(self, dtype: torch.dtype) -> tuple[nn.ModuleList, Iterator[float]]:
        """The reference's networks, and the losses of the steps that train them."""
        network = self._in_torch(self.network).to(dtype)
        rescaling = next(layers_of_kind(self.network, keras.layers.Rescaling))

        def scaled(pixels: Array) -> Tensor:
            values = pixels * np.asarray(rescaling.scale, float) + rescaling.offset
            return torch.tensor(values, dtype=dtype).permute(0, 3, 1, 2)

        batches = (
            (scaled(x["source"]), torch.tensor(labels).long(), scaled(x["target"]))
            for x, labels, *_ in self.batches
        )
        networks = nn.ModuleList([network])
        if self.method == "mcc":
            return networks, reference.train_mcc(network, batches, self.decay)
        networks.append(copy.deepcopy(network))
        temperatures = nn.Parameter(torch.full((2,), 5.0, dtype=dtype))
        warmup = len(self.batches) // 2
        return networks, reference.train_fixbi(networks, temperatures, batches, warmup)

    def _moves(self, networks: nn.ModuleList) -> Array:
        return _flat(networks) - np.tile(_flat(self._in_torch(self.network)), len(networks))

    def _in_torch(self, network: vda.Classifier) -> nn.Sequential:
        head = torch_networks.head(network.head.input_shape[-1], network.bottleneck)
        twin = nn.Sequential(torch_networks.resnet(self.blocks), head)
        layers = sorted(layers_of_kind(network.backbone, WEIGHTED), key=_place)
        layers += [layer for layer in network.head.layers if layer.weights]
        modules = [each for each in twin.modules() if hasattr(each, "weight")]
        for layer, module in zip(layers, modules, strict=True):
            first, *others = (torch.tensor(weight.numpy()) for weight in layer.trainable_weights)
            order = {4: (3, 2, 0, 1), 2: (1, 0), 1: (0,)}[first.ndim]
            values = [first.permute(order), *others]
            for weight, value in zip(module.parameters(), values, strict=True):
                weight.data.copy_(value)
        return twin


def fit_head(network: vda.Classifier, batches: Sequence[PairedBatch]) -> None:
    """FixBi starts from a model that is sure of most images, or it would penalise none."""
    outputs = (network.backbone(x["source"].astype("f"), training=True) for x, *_ in batches)
    features = np.concatenate([keras.ops.convert_to_numpy(each) for each in outputs])
    labels = np.concatenate([batch[1] for batch in batches])
    model = vda.SourceOnly(network.head)
    model.compile(vda.PaperSGD(0.05))
    model.fit(vda.pair((features, labels), features, 32, seed=0), steps_per_epoch=200, verbose=0)


def _flat(network: nn.Module) -> Array:
    return torch.cat([each.detach().flatten() for each in network.parameters()]).double().numpy()


def _place(layer: keras.Layer) -> tuple[list[int], bool]:
    """KerasHub numbers a block's shortcut 0, and the reference has it last."""
    found = re.match(r"stack(\d+)_block(\d+)_(\d)", layer.name)
    place = [int(found[1]), int(found[2]), int(found[3]) or 4] if found else []
    return place, isinstance(layer, keras.layers.BatchNormalization)
