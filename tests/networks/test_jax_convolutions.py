"""On JAX, a convolution that trains as a matrix product gives what Keras's gives."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_vda.backends import backend

pytestmark = pytest.mark.skipif(keras.backend.backend() != "jax", reason="it is JAX's")


@pytest.mark.parametrize(
    ("size", "options", "dtype", "is_replaced"),
    [
        (1, {}, "float32", True),
        (1, {"strides": 2, "use_bias": False}, "float32", True),
        (1, {"padding": "same", "activation": "gelu"}, "float32", True),
        (1, {"padding": "same", "strides": 2}, "uint8", True),
        (1, {"strides": (3, 2), "lora_rank": 2}, "float32", True),
        (1, {"groups": 2}, "float32", False),
        (3, {}, "float32", False),
        (1, {"data_format": "channels_first"}, "float32", False),
    ],
)
def test_values_and_gradients_agree(size, options, dtype, is_replaced):
    import jax

    layer, rng = layers.Conv2D(6, size, **options), np.random.default_rng(0)
    model = keras.Sequential([keras.Input((8, 7, 4), dtype=dtype), layer])
    model.set_weights([rng.normal(size=each.shape) for each in model.weights])
    x = rng.uniform(0, 3, (2, 8, 7, 4)).astype(dtype)
    weights, others = (
        [w.value for w in each]
        for each in (model.trainable_variables, model.non_trainable_variables)
    )

    def results():
        def loss(weights, x):
            y, _ = model.stateless_call(weights, others, x)
            return (y**2).mean(), y

        return jax.jit(jax.grad(loss, (0, 1) if dtype == "float32" else 0, has_aux=True))(
            weights, x
        )

    expected = results()
    with backend.fast_kernels(model, x, training=True):
        assert ("call" in vars(layer)) == (is_replaced and jax.default_backend() == "cpu")
        found = results()
    assert "call" not in vars(layer)
    for own, usual in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own, usual, rtol=1e-4, atol=1e-4)
