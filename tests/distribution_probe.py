"""Fits methods under a user's own distribution, in a process of its own, and saves the results.

python -m tests.distribution_probe OUT.npz (devices|cluster) CASE...
"""

import atexit
import os
import sys
from contextlib import nullcontext

import keras
import numpy as np

import keras_vda as vda
from tests.samples import blobs, mlp, small_method


def scope_for(mode):
    if keras.backend.backend() == "jax":
        import jax

        if mode == "devices":
            jax.config.update("jax_num_cpu_devices", 2)
        else:
            keras.distribution.initialize()
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        return nullcontext
    if keras.backend.backend() == "torch":
        import torch

        torch.distributed.init_process_group("gloo")
        atexit.register(torch.distributed.destroy_process_group)
        return nullcontext
    import tensorflow as tf

    if mode == "cluster":
        return tf.distribute.MultiWorkerMirroredStrategy().scope
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope


def fitted(case, scope):
    """A case is a method's name, perhaps with `:scaled`, `:weighted` or `:paper`."""
    name, _, variant = case.partition(":")
    keras.utils.set_random_seed(0)
    with scope():
        model = small_method(name, mlp(), **({"preset": "paper"} if variant == "paper" else {}))
        model.build((None, 5))
        rng = np.random.default_rng(int(os.environ.get("RANK", 0)))  # torch takes process 0's
        for weight in model.trainable_weights:
            weight.assign(weight.numpy() * (weight.ndim == 0) + rng.normal(0, 0.5, weight.shape))
        optimizer = vda.PaperSGD(0.05, coupled_decay=0.05, clip_norm=0.5)
        if variant == "scaled":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy())
    pairs = vda.pair([blobs(20), blobs(12, seed=2)], blobs(48, seed=1, shift=0.5)[0], 12, seed=0)
    options = {}
    if variant == "weighted":
        options = {"class_weight": {0: 2.0, 1: 1.0, 2: 0.5}, "validation_data": blobs(32, seed=3)}
    history = model.fit(pairs, epochs=2, verbose=0, **options).history
    assert "'synchronized': True" not in str(model.get_config())
    weights = {f"{case} weight {i}": weight for i, weight in enumerate(model.get_weights())}
    return weights | {f"{case} {term}": values for term, values in history.items()}


if __name__ == "__main__":
    out, mode, *cases = sys.argv[1:]
    scope = scope_for(mode)
    np.savez(out, **{key: value for case in cases for key, value in fitted(case, scope).items()})
