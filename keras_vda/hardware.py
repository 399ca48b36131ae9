"""What the backend computes on, and the precision and batch size that suit it."""

import os
from functools import cache

import keras

from keras_vda.data.locations import cache_folder

PRECISIONS = ("float32", "bfloat16", "float16")
MAX_COMPILED_BYTES = 2**30


@cache
def has_accelerator() -> bool:
    device = str((keras.ops.ones(()) + 1).device).lower()
    return any(kind in device for kind in ("gpu", "cuda", "tpu"))


def images_at_once() -> int:
    """How many images a backbone is given when it only predicts."""
    return 64 if has_accelerator() else 16


def fastest_precision() -> str:
    """NVIDIA's matrix units take float16 from generation 7 on, and bfloat16 from 8 on."""
    generation = _cuda_generation() if has_accelerator() else 0
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"


def keep_compiled_steps(cache_dir: str | os.PathLike[str] | None) -> None:
    """Lets JAX reuse what earlier commands compiled, unless it has a place for that already."""
    if keras.backend.backend() == "jax" and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        import jax

        jax.config.update("jax_compilation_cache_dir", str(cache_folder(cache_dir) / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", MAX_COMPILED_BYTES)


def _cuda_generation() -> int:
    """The major compute capability of the first GPU; 0 for any other device."""
    if keras.backend.backend() == "jax":
        import jax

        major = str(getattr(jax.devices()[0], "compute_capability", "")).partition(".")[0]
        return int(major) if major.isdecimal() else 0
    if keras.backend.backend() == "torch":
        import torch

        return torch.cuda.get_device_capability()[0] if torch.version.cuda else 0
    import tensorflow as tf

    details = tf.config.experimental.get_device_details(tf.config.list_physical_devices()[-1])
    return details.get("compute_capability", (0, 0))[0]
