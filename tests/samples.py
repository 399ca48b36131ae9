"""Small networks and data for the tests."""

import csv

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import keras_vda as vda
from keras_vda.methods import METHODS
from keras_vda.methods.registry import method_arguments
from keras_vda_launcher import commands

COLORS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
SMALL = {"discriminator_width": 8, "rival_width": 8, "feature_updates": 1}
SMALL |= {"ramp_steps": 4, "warmup_steps": 2, "refresh_steps": 3, "class_temperature": 1.0}

on_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="no other backend writes ONNX or LiteRT"
)


def each_method(mark, *more):
    """Parametrizes `name`, with `mark` on all methods but the two that the product is for."""
    cases = [
        name if name in ("mcc", "fixbi") else pytest.param(name, marks=mark)
        for name in (*METHODS, *more)
    ]
    return pytest.mark.parametrize("name", cases)


def blobs(count=64, seed=0, shift=0.0):
    labels = np.arange(count) % 3
    noise = np.random.default_rng(seed).normal(size=(count, 5))
    return (2 * np.eye(5)[labels] + noise + shift).astype("float32"), labels


def blob_pairs(batch_size=32):
    return vda.pair(blobs(), blobs(48, seed=1, shift=0.5)[0], batch_size, seed=0)


def mlp(dropout=0.0):
    stack = [layers.Dense(8), layers.BatchNormalization(momentum=0.5), layers.Activation("tanh")]
    stack += [layers.Dropout(dropout, seed=1)] if dropout else []
    return keras.Sequential([keras.Input((5,)), *stack, layers.Dense(3)])


def small_method(name, network=None, **options):
    small = {key: value for key, value in SMALL.items() if key in method_arguments(name)}
    return vda.create_method(name, mlp() if network is None else network, **small | options)


def helper_dropouts(model):
    """Each backend, and each compiler, draws these in its own way."""
    helpers = [getattr(getattr(model, "adversary", None), "discriminator", None)]
    helpers.append(getattr(model, "rival", None))
    found = [layer for helper in helpers for layer in getattr(helper, "layers", ())]
    return [layer for layer in found if isinstance(layer, layers.Dropout)]


def without_dropout(model):
    for layer in helper_dropouts(model):
        layer.rate = 0
    return model


def tiny_backbone():
    stack = [layers.Rescaling(1 / 64, -2), layers.Conv2D(8, 3, strides=2)]
    stack += [layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    return keras.Sequential([keras.Input((16, 16, 3)), *stack])


def write_domain(folder, seed=0, haze=0, count=6, colors=COLORS):
    rng = np.random.default_rng(seed)
    for name, color in colors.items():
        (folder / name).mkdir(parents=True)
        for i in range(count):
            pixels = (rng.normal(color, 25, (20, 24, 3)) + haze).clip(0, 255).astype("uint8")
            Image.fromarray(pixels).save(folder / name / f"{i}.png")
    return folder


def read_csv(file):
    with file.open(encoding="utf-8", newline="") as content:
        return list(csv.DictReader(content))


def exit_status(*arguments):
    """Of a command that runs in this process."""
    with pytest.raises(SystemExit) as stop:
        commands.main(list(map(str, arguments)))
    return stop.value.code or 0


def assert_same_weights(first, second, atol=0.0):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=atol, rtol=0)


class StopAt(vda.Progress):
    """Ends a run without warning, as a kill would."""

    def __init__(self, stage, step):
        self.moment = stage, step

    def advance(self, activity, done, total, detail=""):
        if (activity, done) == self.moment:
            raise KeyboardInterrupt
