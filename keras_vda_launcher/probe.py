"""Asks a backend which GPUs it computes on, in a process of its own, since it may crash or hang."""

import json
import subprocess
import sys
from typing import NamedTuple

PATIENCE_S = 180


class Answer(NamedTuple):
    gpus: list[str]
    error: str | None = None


def ask(backend: str, environment: dict[str, str]) -> Answer:
    command = [sys.executable, "-P", __file__, backend]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=PATIENCE_S)
    except subprocess.TimeoutExpired:
        return Answer([], f"no answer in {PATIENCE_S} s")
    if not done.returncode and (lines := done.stdout.splitlines()) and lines[-1].startswith(b"["):
        return Answer(json.loads(lines[-1]))
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return Answer([], last_line or f"it ended with status {done.returncode}")


# Each runs a convolution: a GPU may be listed although cuDNN or the kernels for it are missing.
def _tensorflow() -> list[str]:
    import tensorflow as tf

    ones = tf.ones((1, 1, 1, 1))
    # Keras compiles every step on a GPU, which also needs ptxas, and libdevice for `exp`.
    tf.function(lambda x: tf.exp(tf.nn.conv2d(x, x, 1, "VALID")), jit_compile=True)(ones).numpy()
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [each.get("device_name", "GPU") for each in details]


def _jax() -> list[str]:
    import jax

    ones = jax.numpy.ones((1, 1, 1, 1))
    jax.lax.conv(ones, ones, (1, 1), "VALID").block_until_ready()
    return [device.device_kind for device in jax.local_devices() if device.platform != "cpu"]


def _torch() -> list[str]:
    import torch

    if torch.backends.mps.is_available():
        return ["Apple's GPU"]
    if not torch.cuda.is_available():
        return []
    ones = torch.ones((1, 1, 1, 1), device="cuda")
    torch.conv2d(ones, ones).item()
    return [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]


if __name__ == "__main__":
    print(json.dumps({"tensorflow": _tensorflow, "jax": _jax, "torch": _torch}[sys.argv[1]]()))
