"""A step with the fused kernel is the step that Keras's own layer takes."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_vda as vda
from keras_vda import backends
from keras_vda.backends import batch_norm
from keras_vda.networks.surgery import clone
from keras_vda.runs.finetuning import estimate_statistics
from tests.samples import assert_same_weights

pytestmark = pytest.mark.skipif(keras.backend.backend() == "jax", reason="its compiler fuses")
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("policy", "jit", "atol"),
    [
        ("float32", False, 1e-5),
        pytest.param("float32", keras.backend.backend() == "tensorflow", 1e-5, marks=slow),
        pytest.param("mixed_bfloat16", False, 2e-2, marks=slow),
        pytest.param("mixed_float16", False, 2e-3, marks=slow),
    ],
)
def test_weights_and_statistics_agree(policy, jit, atol, monkeypatch):
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(momentum=0.5, epsilon=0.1)]
    stack += [layers.BatchNormalization(trainable=False), layers.BatchNormalization(axis=1)]
    stack += [layers.Activation("tanh"), layers.Flatten(), layers.Dense(3)]
    network = keras.Sequential([keras.Input((4, 4, 3)), *stack])
    source, target = np.random.default_rng(0).normal(1, 2, (2, 3, 4, 4, 3)).astype("float32")

    def trained():
        model = vda.MCC(clone(network, policy))
        model.compile(keras.optimizers.SGD(0.1), jit_compile=jit, auto_scale_loss=False)
        model.fit(vda.pair((source, [0, 1, 2]), target, 3, seed=0), epochs=2, verbose=0)
        assert not any("call" in vars(layer) for layer in batch_norm.batch_norms(model))
        return model

    own, calls = getattr(backends, keras.backend.backend()), []
    kernel = own._batch_norm
    monkeypatch.setattr(own, "_batch_norm", lambda *given: calls.append(given) or kernel(*given))
    fused = trained()
    assert {epsilon for *_, epsilon in calls} == {0.1}
    monkeypatch.setattr(backends.backend, "uses_fast_kernels", False)
    assert_same_weights(fused, trained(), atol)


@pytest.mark.skipif(keras.backend.backend() != "torch", reason="the rounding is torch's")
@pytest.mark.parametrize("count", [1, 2])
def test_near_copies_of_one_position_get_their_true_variance(count):
    rng = np.random.default_rng(0)
    maps = (rng.uniform(50, 70, 256) + rng.normal(0, 1e-3, (count, 1, 1, 256))).astype("float32")
    layer = keras.layers.BatchNormalization()
    estimate_statistics(keras.Sequential([keras.Input((1, 1, 256)), layer]), [maps])
    expected = maps.astype("float64").var(axis=(0, 1, 2))
    np.testing.assert_allclose(layer.moving_variance.numpy(), expected, atol=1e-7)
