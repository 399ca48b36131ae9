"""What all three backends must do alike."""

import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import keras_vda as vda
from keras_vda.backends import backend
from keras_vda.data.cache.features import predict_padded
from tests.samples import COLORS, assert_same_weights, write_domain


def test_the_fast_kernels_change_no_result(monkeypatch):
    pixels = np.random.default_rng(0).normal(size=(8, 8, 8, 3)).astype("float32")

    def trained(is_fast):
        monkeypatch.setattr(backend, "uses_fast_kernels", is_fast)
        keras.utils.set_random_seed(0)
        inputs = keras.Input((8, 8, 3))
        maps = layers.BatchNormalization()(layers.Conv2D(4, 3, use_bias=False)(inputs))
        body = keras.Model(inputs, layers.Activation("relu")(maps))
        top = [layers.GlobalAveragePooling2D(), layers.Dense(2)]
        model = vda.MCC(keras.Sequential([keras.Input((8, 8, 3)), body, *top]))
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(vda.pair((pixels, np.arange(8) % 2), pixels + 1, 8, seed=0), epochs=2, verbose=0)
        return model, predict_padded(model.network, pixels)

    (fast, found), (plain, expected) = trained(True), trained(False)
    assert_same_weights(fast, plain, atol=1e-5)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_auto_trains_labels_and_adapts(studio, tmp_path, no_report):
    quiet, colors = {"progress": vda.Progress()}, COLORS | {"grey": (128, 128, 128)}
    target = write_domain(tmp_path / "target", seed=1, haze=30, count=12, colors=colors)
    run = vda.train(**studio | {"method": "auto", "target": target}, out=tmp_path / "run", **quiet)
    assert run.metrics["h_score"] == run.evaluate(target, **quiet)["h_score"] == 100
    assert "grey" in {Path(file).parent.name for file in run.choose_for_labelling(4, **quiet)}
    site = write_domain(tmp_path / "site", seed=2, haze=90, count=12)
    new = run.adapt(site, closed_set=True, out=tmp_path / "new", **quiet)
    assert new.metrics["target_accuracy"] == new.evaluate(site, **quiet)["accuracy"] == 100


@pytest.mark.once
def test_only_their_package_asks_which_backend_is_in_use():
    files = Path(vda.__file__).parent.rglob("*.py")
    branch = re.compile(r"backend\(\) *(==|!=|in )|^ *(import|from) (torch|jax)\b", re.MULTILINE)
    found = [f.name for f in files if "backends" not in f.parts and branch.search(f.read_text())]
    assert found == ["hardware.py"]  # it keeps TensorFlow from claiming another backend's GPU


@pytest.mark.once
def test_pillows_settings_stay_the_users(studio):
    program = f"""
import pathlib
from PIL import Image, PngImagePlugin

def settings():
    limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, Image.core.get_block_size()
    return limits, dict(Image.registered_extensions())

before = settings()
from keras_vda.data.images.reading import read_image
read_image(pathlib.Path({studio["source"]!r}, "red", "0.png"))
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
