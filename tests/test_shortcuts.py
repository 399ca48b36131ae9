"""What is done for speed changes no result, or no more than its precision explains."""

import keras
import numpy as np
import pytest

import keras_vda as vda
from keras_vda.data.domains import read_domain
from keras_vda.data.views import VIEWS, PixelReader
from keras_vda.networks.surgery import policies_within
from tests.samples import assert_same_weights, blob_pairs

once, slow = pytest.mark.once, pytest.mark.slow


@once
@pytest.mark.parametrize("view", VIEWS)
def test_kept_images_give_the_pixels_of_their_files(studio, view):
    paths = read_domain(studio["source"]).paths
    keeping = PixelReader(16, view, memory=10_000)  # room for some of them
    for step in range(2):
        np.testing.assert_equal(
            keeping.read(paths, [step]), PixelReader(16, view).read(paths, [step])
        )


@once
def test_batches_read_ahead_are_those_of_their_steps(studio):
    pairs = vda.pair(studio["source"], studio["target"], 4, image_size=8, view="random-crop")
    batches = pairs.endless(5)
    on_tensorflow = keras.backend.backend() == "tensorflow"
    found = batches.take(4).as_numpy_iterator() if on_tensorflow else (batches[i] for i in range(4))
    for step, batch in zip(range(5, 9), found, strict=True):
        np.testing.assert_equal(batch, pairs.at_step(step))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only it reads tf.data")
def test_batches_start_no_autotuner_that_a_run_would_wait_for():
    assert blob_pairs().endless().options().autotune.enabled is False


@slow
def test_steps_in_groups_train_the_same_head(studio, tmp_path, monkeypatch, no_report):
    settings = studio | {"steps": 150, "progress": vda.Progress()}
    grouped = vda.train(**settings, out=tmp_path / "grouped")
    monkeypatch.setattr("keras_vda.runs.stepping.MAX_STEPS_AT_ONCE", 1)
    assert_same_weights(grouped.model, vda.train(**settings, out=tmp_path / "one").model, 1e-5)


@once
@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("float16", marks=slow)])
def test_sixteen_bits_train_alike_and_ship_float32(studio, tmp_path, precision, no_report):
    settings = studio | {"recipe": "paper", "steps": 4, "progress": vda.Progress()}
    full, half = (
        vda.train(**settings, precision=each, out=tmp_path / each).model
        for each in ("float32", precision)
    )
    assert policies_within(half) == {"float32"}
    assert (full.get_weights()[0] != half.get_weights()[0]).any()
    assert_same_weights(full, half, atol=0.02)
