"""On torch, a fused dense layer gives what Keras's gives."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_vda.backends import backend

pytestmark = pytest.mark.skipif(keras.backend.backend() != "torch", reason="it is torch's")


class Doubled(layers.Dense):
    def call(self, inputs):
        return 2 * super().call(inputs)


@pytest.mark.parametrize(
    ("kind", "options", "dtype"),
    [
        (layers.Dense, {}, "float32"),
        (layers.Dense, {}, "int32"),
        (layers.Dense, {"activation": "gelu"}, "float32"),
        (layers.Dense, {"use_bias": False}, "float32"),
        (layers.Dense, {"lora_rank": 2}, "float32"),
        (layers.Dense, {"dtype": "mixed_bfloat16"}, "float32"),
        (Doubled, {}, "float32"),
    ],
)
def test_values_and_gradients_agree(kind, options, dtype):
    import torch

    layer = kind(4, **options)
    model = keras.Sequential([keras.Input((2, 2, 3), dtype=dtype), layer])
    # Small whole numbers, so that sixteen bits round nothing.
    rng = np.random.default_rng(0)
    model.set_weights([rng.integers(-2, 3, each.shape) for each in model.weights])
    x = keras.ops.convert_to_tensor(rng.integers(-2, 3, (2, 2, 2, 3)), dtype)

    def results():
        y = model(x)
        return y, *torch.autograd.grad(y.sum(), [w.value for w in model.trainable_weights])

    expected = results()
    with backend.fast_kernels(model, x, training=True):
        assert ("call" in vars(layer)) == (kind is layers.Dense and layer.use_bias)
        torch.testing.assert_close(results(), expected)
    assert "call" not in vars(layer)


@pytest.mark.parametrize("tokens", [3, 130])
@pytest.mark.parametrize("use_bias", [True, False])
def test_attention_and_many_rows_agree(tokens, use_bias):
    import torch

    keras.utils.set_random_seed(0)
    pixels = keras.Input((tokens, 1, 5))
    x = layers.Dense(4, "gelu", bias_initializer="normal")(layers.Reshape((tokens, 5))(pixels))
    attention = layers.MultiHeadAttention(2, 3, use_bias=use_bias, bias_initializer="normal")
    model = keras.Model(pixels, attention(x, x))
    x = torch.randn(2, tokens, 1, 5)

    def results():
        y = model(x)
        gradients = torch.autograd.grad(y.square().mean(), [w.value for w in model.weights])
        with torch.no_grad():
            return model(x), y, *gradients

    expected = results()
    with backend.fast_kernels(model, x, training=False):
        for projection in (attention.query_dense, attention.output_dense):
            assert ("call" in vars(projection)) == use_bias
        torch.testing.assert_close(results(), expected)
