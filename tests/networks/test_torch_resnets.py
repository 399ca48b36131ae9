"""On torch, a ResNet's own kernels give what Keras's layers give."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_vda as vda
from keras_vda.backends import backend
from keras_vda.data.cache.features import predict_padded
from keras_vda.networks.surgery import clone
from tests.samples import assert_same_weights

pytestmark = pytest.mark.skipif(keras.backend.backend() != "torch", reason="they are torch's")

SOURCE, TARGET = np.random.default_rng(0).normal(1, 2, (2, 4, 9, 9, 3)).astype("float32")


def resnet(middle=None):
    """One batch norm is frozen, and one's output is used twice, so must not be overwritten."""
    pixels = keras.Input((9, 9, 3))
    x = layers.Conv2D(4, 3, 2, bias_initializer="ones")(
        layers.ZeroPadding2D(((1, 2), (0, 1)))(pixels)
    )
    shortcut = layers.BatchNormalization(momentum=0.5)(x)
    x = (middle or layers.Conv2D(4, (3, 1), padding="same", groups=2))(
        layers.Activation("relu")(shortcut)
    )
    x = layers.BatchNormalization(trainable=False, moving_mean_initializer="ones")(x)
    x = layers.MaxPooling2D(2, 1)(layers.Activation("relu")(layers.Add()([x, shortcut])))
    x = layers.Conv2D(5, 3, (2, 1), use_bias=False)(layers.ZeroPadding2D((1, 2))(x))
    x = layers.Conv2D(3, 1, (1, 2), bias_initializer="ones")(layers.BatchNormalization()(x))
    return keras.Model(pixels, x)


def classifier(body):
    return keras.Sequential([keras.Input((9, 9, 3)), body, layers.Flatten(), layers.Dense(3)])


@pytest.fixture
def convolutions(monkeypatch):
    """The calls that reach Keras's own layer."""
    calls, operation = [], layers.Conv2D.convolution_op
    monkeypatch.setattr(
        layers.Conv2D, "convolution_op", lambda *given: calls.append(1) or operation(*given)
    )
    return calls


@pytest.mark.parametrize(("policy", "atol"), [("float32", 1e-5), ("mixed_bfloat16", 3e-2)])
def test_training_and_prediction_agree(policy, atol, convolutions, monkeypatch):
    network = clone(classifier(resnet()), policy)

    def trained():
        model = vda.FixBi(network, warmup_steps=1)
        model.compile(keras.optimizers.SGD(0.02))
        model.build(SOURCE.shape)
        convolutions.clear()
        model.fit(vda.pair((SOURCE, [0, 1, 2, 0]), TARGET, 4, seed=0), epochs=3, verbose=0)
        return model, predict_padded(model.network, TARGET).astype("float32")

    native, logits = trained()
    passes = len(convolutions)
    assert not any("call" in vars(layer) for layer in native.network.layers)
    monkeypatch.setattr(backend, "uses_fast_kernels", False)
    usual, expected = trained()
    assert len(convolutions) - passes == 4 * (4 + 6 + 6 + 1)
    assert_same_weights(native, usual, atol)
    np.testing.assert_allclose(logits, expected, atol=10 * atol)


def test_kernels_and_their_moments_are_stored_by_filter_and_load_as_they_were(tmp_path):
    model, batches = vda.MCC(classifier(resnet())), vda.pair((SOURCE, [0, 1, 2, 0]), TARGET, 4)
    model.compile("adam")
    model.fit(batches, epochs=2, verbose=0)
    stored = [v.value for v in model.variables + model.optimizer.variables if v.ndim == 4]
    assert len(stored) == 3 * 4 and all(x.permute(3, 0, 1, 2).is_contiguous() for x in stored)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(batches, epochs=2, verbose=0)
    assert_same_weights(model, loaded)


def used_elsewhere_first():
    layer = layers.Conv2D(4, 1)
    layer(keras.Input((5, 4, 4)))
    return layer


@pytest.mark.parametrize(
    "middle",
    [
        used_elsewhere_first,
        lambda: layers.Conv2D(4, 2, padding="same"),
        lambda: layers.Conv2D(4, 3, padding="same", dilation_rate=2),
        lambda: layers.Conv2D(4, 1, activation="tanh"),
        lambda: layers.Conv2D(4, 1, dtype="mixed_bfloat16"),
        lambda: layers.MaxPooling2D(3, 1, "same"),
        lambda: layers.Activation("gelu"),
        lambda: layers.Dense(4),
    ],
)
def test_any_other_layer_leaves_the_model_to_keras(middle):
    network = classifier(resnet(middle()))
    expected = network.predict_on_batch(TARGET)
    np.testing.assert_array_equal(predict_padded(network, TARGET, len(TARGET)), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1, "strides": 2},
        {"kernel_size": (3, 2), "strides": (2, 1)},
        {"kernel_size": (3, 5), "padding": "same"},
    ],
)
def test_sixteen_bit_convolutions_of_small_maps_have_keras_s_gradients(options):
    import torch

    maps = keras.Input((6, 5, 3))
    padded = layers.ZeroPadding2D((1, 0))(maps)
    exact = keras.Model(maps, layers.Conv2D(4, **options)(padded))
    half = clone(exact, "mixed_bfloat16")
    # Small whole numbers, so that sixteen bits round nothing.
    rng = np.random.default_rng(0)
    weights = [rng.integers(-1, 2, each.shape) for each in exact.weights]
    x = torch.tensor(rng.integers(-1, 2, (2, 6, 5, 3)), dtype=torch.float32, requires_grad=True)
    upstream = torch.tensor(rng.integers(-1, 2, (2, *exact.output_shape[1:])))

    def results(model):
        model.set_weights(weights)
        y = model(x).float()
        return y, *torch.autograd.grad(y, [x, *(w.value for w in model.weights)], upstream)

    with backend.fast_kernels(half, x, training=True):
        assert "call" in vars(half)
        torch.testing.assert_close(results(half), results(exact), rtol=0, atol=0)
