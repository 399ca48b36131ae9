"""Saves how two steps move a small network's weights, and what it computed on."""

import sys

import keras
import numpy as np

import keras_vda as vda
from keras_vda.hardware import has_accelerator
from keras_vda.networks.heads import batch_norm
from keras_vda.networks.surgery import clone


def movement(method: str, policy: str) -> np.ndarray:
    """Weights and batches come from NumPy, since each backend draws other numbers."""
    rng, layers = np.random.default_rng(0), keras.layers
    stack = [layers.Conv2D(16, 3), batch_norm(), layers.Activation("tanh"), layers.Flatten()]
    network = keras.Sequential([keras.Input((8, 8, 3)), *stack, layers.Dense(4)])
    for weight in network.trainable_weights:
        weight.assign(weight.numpy() * (weight.ndim == 1) + rng.normal(0, 0.1, weight.shape))
    network, before = clone(network, policy), _flat(network)
    model = vda.MCC(network) if method == "mcc" else vda.FixBi(network, warmup_steps=1)
    optimizer = keras.optimizers.SGD(0.01)
    if policy == "mixed_float16":  # from its default scale it would skip these first steps
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=256.0)
    model.compile(optimizer)
    source, target = rng.standard_normal((2, 32, 8, 8, 3), "float32")
    model.fit(vda.pair((source, np.arange(32) % 4), target, 16, seed=0), verbose=0)
    return _flat(model.network) - before


def _flat(network: keras.Model) -> np.ndarray:
    return np.concatenate([weight.numpy().ravel() for weight in network.trainable_weights])


if __name__ == "__main__":
    file, *policies = sys.argv[1:]
    moved = {f"{m} {policy}": movement(m, policy) for m in ("mcc", "fixbi") for policy in policies}
    np.savez(file, on_gpu=has_accelerator(), allow_pickle=False, **moved)
