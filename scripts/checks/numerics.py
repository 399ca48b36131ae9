"""Checks that the device computes what the CPU, or a formula, does."""

import os
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
from keras import layers, ops

import keras_vda as vda
from checks.findings import Findings, Skipped
from keras_vda import hardware
from keras_vda.methods import METHODS
from keras_vda.networks.heads import batch_norm
from keras_vda.networks.surgery import clone

# The error that each precision may make, as a share of the weights' movement in float32 on a CPU.
TOLERANCES = {"float32": 1e-3, "mixed_float16": 0.02, "mixed_bfloat16": 0.1}
COMPARED = ("mcc+bsp", "fixbi")
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "KERAS_TORCH_DEVICE": "cpu"}


def device(findings: Findings) -> None:
    findings.figures |= {"device": hardware.device_name(), "rounding": hardware.arithmetic()}
    findings.figures["precision"] = hardware.fastest_precision()
    unused = hardware.unused_gpu()
    findings.expect("unused GPU", unused, unused is None)

    # The feature cache relies on what `arithmetic` says, with TF32 and without.
    rng = np.random.default_rng(0)
    images, kernel = rng.normal(size=(8, 32, 32, 64)), rng.normal(size=(1, 1, 64, 64))
    exact = images @ kernel[0, 0]
    images, kernel = (ops.convert_to_tensor(each, "float32") for each in (images, kernel))
    for setting in ("by default", "without TF32"):
        tolerance = 1e-2 if hardware.arithmetic() else 1e-5
        outputs = {
            "product": ops.matmul(images, kernel[0, 0]),
            "convolution": ops.conv(images, kernel),
        }
        for name, each in outputs.items():
            findings.expect_close(f"{name} {setting}", ops.convert_to_numpy(each), exact, tolerance)
        _forbid_tf32()
    findings.expect("rounding without TF32", hardware.arithmetic(), not hardware.arithmetic())


def parity(findings: Findings) -> None:
    file = findings.folder / "cpu.npz"
    subprocess.run([sys.executable, "-m", __name__, file], env=os.environ | ON_CPU, check=True)
    _forbid_tf32()
    with np.load(file) as on_cpu:
        for method in COMPARED:
            for policy, tolerance in TOLERANCES.items():
                moved = _movement(method, policy)
                findings.expect_close(f"{method} in {policy}", moved, on_cpu[method], tolerance)


def optimizer(findings: Findings) -> None:
    """`PaperSGD` against its formula."""
    rng, rate, decay = np.random.default_rng(0), 0.1, 0.01
    start, gradients = rng.normal(size=(2, 50)), rng.normal(size=(3, 2, 50))
    for nesterov, limit in ((True, None), (False, 1.0)):
        backbone, head = (keras.Variable(each, dtype="float32") for each in start)
        backbone.in_backbone = True
        sgd = vda.PaperSGD(rate, 0.9, nesterov, decay, backbone_rate=0.1, clip_norm=limit)
        weights, velocity = start, np.zeros_like(start)
        for gradient in gradients:
            sgd.apply([ops.convert_to_tensor(g, "float32") for g in gradient], [backbone, head])
            clipped = gradient * (limit / np.linalg.norm(gradient) if limit else 1)
            decayed = clipped + decay * weights
            velocity = 0.9 * velocity + decayed
            step = decayed + 0.9 * velocity if nesterov else velocity
            weights = weights - rate * np.array([[0.1], [1]]) * step
        moved = np.stack([backbone.numpy(), head.numpy()]) - start
        name = f"nesterov {nesterov}, clip_norm {limit}"
        findings.expect_close(name, moved, weights - start, 1e-4)


def recomputation(findings: Findings) -> None:
    if keras.backend.backend() != "torch":
        raise Skipped("only torch repeats passes")
    _forbid_tf32()
    kept = _movement("fixbi", dropout=0.5)
    with mock.patch("keras_vda.backends.torch.recomputing.LARGE_BATCH", 0):
        findings.expect_close("with dropout", _movement("fixbi", dropout=0.5), kept, 1e-3)


def methods(findings: Findings) -> None:
    """Each method's step runs, at the precision that a run would have."""
    precision = hardware.fastest_precision()
    for method in METHODS:
        try:
            moved = _movement(method, precision if precision == "float32" else f"mixed_{precision}")
            distance = float(np.linalg.norm(moved))
            findings.expect(f"{method} moves by", f"{distance:.2g}", 0 < distance < 10)
        except Exception as error:  # the other methods still count
            findings.expect(method, f"{type(error).__name__}: {error!s:.300}", False)


def _movement(method: str, policy: str = "float32", dropout: float = 0.0) -> np.ndarray:
    """How two steps move a small network. Its numbers come from NumPy, so any device has them."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    stack = [layers.Conv2D(16, 3), batch_norm(), layers.Activation("tanh"), layers.Flatten()]
    stack += [layers.Dropout(dropout), layers.Dense(4)]
    network = keras.Sequential([keras.Input((8, 8, 3)), *stack])
    for weight in network.trainable_weights:
        weight.assign(weight.numpy() * (weight.ndim == 1) + rng.normal(0, 0.1, weight.shape))
    network, before = clone(network, policy), _flat(network)
    model = vda.create_method(method, network, **{"warmup_steps": 1} if method == "fixbi" else {})
    sgd = vda.PaperSGD(0.005)
    if policy == "mixed_float16":  # from its default scale it would skip these first steps
        sgd = keras.optimizers.LossScaleOptimizer(sgd, initial_scale=256.0)
    model.compile(sgd)
    source, target = rng.standard_normal((2, 32, 8, 8, 3), "float32")
    model.fit(vda.pair((source, np.arange(32) % 4), target, 16, seed=0), verbose=0)
    return _flat(model.network) - before


def _flat(network: keras.Model) -> np.ndarray:
    return np.concatenate([weight.numpy().ravel() for weight in network.trainable_weights])


def _forbid_tf32() -> None:
    if keras.backend.backend() == "jax":
        import jax

        jax.config.update("jax_default_matmul_precision", "highest")
    elif keras.backend.backend() == "torch":
        import torch

        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    else:
        import tensorflow as tf

        tf.config.experimental.enable_tensor_float_32_execution(False)


if __name__ == "__main__":
    np.savez(sys.argv[1], allow_pickle=False, **{each: _movement(each) for each in COMPARED})
