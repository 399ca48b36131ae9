"""What is done for speed changes no result, or no more than its precision explains."""

import keras
import numpy as np
import pytest

import keras_vda as vda
from keras_vda.backends import backend
from keras_vda.data.images.views import VIEWS, PixelReader
from keras_vda.data.labels.domains import read_domain
from keras_vda.networks.surgery import policies_within
from keras_vda.training import extraction, stepping
from tests.samples import assert_same_weights, blob_pairs, mlp, read_csv

once, slow = pytest.mark.once, pytest.mark.slow
on_torch = pytest.mark.skipif(keras.backend.backend() != "torch", reason="it is about torch")


@once
@pytest.mark.parametrize("view", VIEWS)
def test_kept_images_give_the_pixels_of_their_files(studio, view):
    paths = read_domain(studio["source"]).paths
    keeping = PixelReader(16, view, memory=10_000)  # room for some of them
    for step in range(2):
        np.testing.assert_equal(
            keeping.read(paths, [step]), PixelReader(16, view).read(paths, [step])
        )


def test_batches_read_ahead_are_those_of_their_steps(studio):
    pairs = vda.pair(studio["source"], studio["target"], 4, image_size=8, view="random-crop")
    batches = backend.endless(pairs.for_training, lambda: 5, pairs.reads_files)
    on_tensorflow = keras.backend.backend() == "tensorflow"
    found = batches.take(4).as_numpy_iterator() if on_tensorflow else (batches[i] for i in range(4))
    for step, batch in zip(range(5, 9), found, strict=True):
        np.testing.assert_equal(batch, pairs.at_step(step))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="only it reads tf.data")
def test_batches_start_no_autotuner_that_a_run_would_wait_for():
    batches = backend.endless(blob_pairs().for_training, lambda: 0, ahead=False)
    assert batches.options().autotune.enabled is False


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="it takes one step at a time")
def test_steps_in_groups_train_the_same_head(studio, tmp_path, monkeypatch, no_report):
    settings = studio | {"steps": 150, "progress": vda.Progress()}
    settings |= {"method": "source-only"}
    sizes, real = [], stepping.steps_at_once
    monkeypatch.setattr(stepping, "steps_at_once", lambda *a: sizes.append(real(*a)) or sizes[-1])
    grouped = vda.train(**settings, out=tmp_path / "grouped")
    monkeypatch.setattr("keras_vda.training.stepping.MAX_STEPS_AT_ONCE", 1)
    assert_same_weights(grouped.model, vda.train(**settings, out=tmp_path / "one").model, 1e-5)
    assert sizes[0] > sizes[1] == 1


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


@once
def test_remembered_features_give_the_same_run_in_fewer_passes(studio, tmp_path, monkeypatch):
    settings = studio | {"recipe": "paper", "steps": 4, "select": "entropy"}
    passes, real = [], extraction.predict_padded
    monkeypatch.setattr(extraction, "predict_padded", lambda *a: passes.append(1) or real(*a))
    remembering = vda.train(**settings, progress=vda.Progress(), out=tmp_path / "remembering")
    fewer = len(passes)
    monkeypatch.setattr(extraction, "MAX_REMEMBERED", 0)
    forgetting = vda.train(**settings, progress=vda.Progress(), out=tmp_path / "forgetting")
    assert fewer < len(passes) - fewer
    assert remembering.metrics["scores"] == pytest.approx(forgetting.metrics["scores"], abs=2e-4)
    for name in ("predictions.csv", "history.csv"):
        assert read_csv(remembering.path / name) == read_csv(forgetting.path / name)


def fixbi_trained(network, large_batch, monkeypatch):
    monkeypatch.setattr("keras_vda.backends.torch.recomputing.LARGE_BATCH", large_batch)
    model = vda.FixBi(network, warmup_steps=1)
    model.compile(keras.optimizers.SGD(0.1))
    model.fit(blob_pairs(), verbose=0)
    return model


@on_torch
def test_recomputing_rewinds_the_generator_of_a_gpu(monkeypatch):
    """The CPU plays a GPU: dropout has a generator that torch finds only by an argument."""
    import torch
    import torch.utils.checkpoint

    generator = torch.Generator()

    def dropout(x, p, **_):
        return x * (torch.rand(x.shape, generator=generator) > p).to(x.device)

    def states(*arguments):
        count = sum(map(torch.is_tensor, arguments))
        return [0] * count, [generator.get_state()] * count

    def rewind(devices, states, **_):
        for state in states:
            generator.set_state(state)

    monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
    monkeypatch.setattr(torch.utils.checkpoint, "get_device_states", states)
    monkeypatch.setattr(torch.utils.checkpoint, "set_device_states", rewind)
    device = {
        "_initialized": True,
        "get_rng_state": lambda _: generator.get_state(),
        "set_rng_state": lambda state, _: generator.set_state(state),
    }
    for name, value in device.items():
        monkeypatch.setattr(torch.cpu, name, value, raising=False)

    network, models = keras.Sequential([keras.Input((5,)), keras.layers.Dropout(0.5), mlp()]), []
    for large_batch in (10**9, 0):
        generator.manual_seed(0)
        models.append(fixbi_trained(network, large_batch, monkeypatch))
    assert not generator.get_state().equal(torch.Generator().manual_seed(0).get_state())
    assert_same_weights(*models)


@on_torch
def test_recomputing_refuses_noise_that_it_cannot_draw_again(monkeypatch):
    class Noise(keras.Layer):
        def call(self, x):
            return x + keras.random.normal(x.shape)

    with pytest.raises(vda.InputError, match="SeedGenerator"):
        fixbi_trained(keras.Sequential([keras.Input((5,)), Noise(), mlp()]), 0, monkeypatch)


@on_torch
def test_the_spectral_penalty_is_the_same_by_way_of_the_cpu(monkeypatch):
    import torch

    def gradient():
        features = torch.arange(12.0).reshape(3, 4).requires_grad_()
        return torch.autograd.grad(vda.losses.SpectralPenalty()(features), features)[0]

    direct = gradient()
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    assert gradient().equal(direct)
