"""What the backend computes on, and the precision and batch size that suit it."""

import ctypes
import gc
import os
import platform
import re
import timeit
from functools import cache
from pathlib import Path
from typing import NamedTuple

import joblib
import keras

from keras_vda.common import Config
from keras_vda_launcher.backends import why_on_cpu
from keras_vda_launcher.locations import cache_folder

MAX_COMPILED_BYTES = 2**30
CPU = "the CPU"

if keras.backend.backend() != "tensorflow":  # KerasHub imports it, and it would claim the whole GPU
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


class Device(NamedTuple):
    name: str
    generation: int = 0  # the major compute capability, if it is NVIDIA's


@cache
def has_accelerator() -> bool:
    return any(kind in _placement() for kind in ("gpu", "cuda", "tpu"))


def device_name() -> str:
    """Such as `"the CPU"` or `"NVIDIA H100 80GB HBM3"`."""
    return _device().name


@cache
def cores() -> int:
    """Those that this process may use, by its affinity and its container's limits."""
    return joblib.cpu_count()


def machine() -> Config:
    """What sets the order of sums, and so the rounding that a long training amplifies."""
    listing, threads = Path("/proc/cpuinfo"), cores()
    model = re.search(r"model name\s*: (.*)", listing.read_text() if listing.exists() else "")
    if keras.backend.backend() == "torch":
        import torch

        threads = torch.get_num_threads()
    elif keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        chosen = tf.config.threading.get_intra_op_parallelism_threads()
        threads = chosen or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or threads
    processor = model[1] if model else platform.processor() or platform.machine()
    return {"processor": processor, "threads": threads, "device": device_name()}


def unused_gpu() -> str | None:
    """What to install or choose, if the machine has an NVIDIA GPU and the backend is on the CPU."""
    return why_on_cpu(keras.backend.backend()) if device_name() == CPU else None


def arithmetic() -> str | None:
    """The format that the device rounds float32 to in matrix products and convolutions, if any."""
    name, generation = _device()
    # NVIDIA_TF32_OVERRIDE does not count: it reaches cuBLAS and cuDNN, but not compiled kernels.
    rounding = "tf32" if generation >= 8 else "bfloat16" if "TPU" in name else None
    return rounding if rounding and _may_round() else None


def images_at_once() -> int:
    """How many images a backbone is given when it only predicts."""
    if has_accelerator():
        return 64
    # No compiler frees a transformer's stage outputs on torch, where they also fragment the heap.
    return 8 if keras.backend.backend() == "torch" else 16


def operations_per_second() -> float:
    """Of the device, in float32 matrix products, which are nearly all of a transformer's work."""
    side = 4096 if has_accelerator() else 768
    matrix = keras.ops.ones((side, side))
    times = timeit.repeat(lambda: float(keras.ops.matmul(matrix, matrix)[0, 0]), number=1)
    return 2 * side**3 / min(times)


def fastest_precision() -> str:
    """NVIDIA's matrix units take float16 from generation 7 on, and bfloat16 from 8 on."""
    generation = _device().generation
    return "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"


def keep_compiled_steps(cache_dir: str | os.PathLike[str] | None) -> None:
    """Lets JAX reuse what earlier commands compiled, unless it has a place for that already."""
    if keras.backend.backend() == "jax" and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        import jax

        jax.config.update("jax_compilation_cache_dir", str(cache_folder(cache_dir) / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", MAX_COMPILED_BYTES)


def release_gpu_memory() -> None:
    """Only torch can return memory that it has finished with."""
    if keras.backend.backend() == "torch":
        import torch

        gc.collect()
        torch.cuda.empty_cache()


def release_freed_memory() -> None:
    """Building a network leaves holes in glibc's heap, which are too small for its activations."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _placement() -> str:
    return str((keras.ops.ones(()) + 1).device).lower()


def _device() -> Device:
    if not has_accelerator():
        others = {"mps": "Apple's GPU", "xpu": "Intel's GPU"}
        return Device(others.get(_placement().partition(":")[0], CPU))
    if keras.backend.backend() == "jax":
        import jax

        device = jax.local_devices()[0]
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        return Device(device.device_kind, int(major) if major.isdecimal() else 0)
    if keras.backend.backend() == "torch":
        import torch

        properties = torch.cuda.get_device_properties(_placement())
        return Device(properties.name, properties.major if torch.version.cuda else 0)
    import tensorflow as tf

    if not (visible := tf.config.get_visible_devices("GPU")):
        return Device("TPU")
    details = tf.config.experimental.get_device_details(visible[0])
    return Device(details.get("device_name", "GPU"), details.get("compute_capability", (0, 0))[0])


def _may_round() -> bool:
    """Whether the backend lets the device round float32 factors. By default, all three do."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.config.jax_default_matmul_precision not in ("highest", "float32", "F32_F32_F32")
    if keras.backend.backend() == "torch":
        from torch.backends import cuda, cudnn

        if hasattr(cudnn, "conv"):  # since torch 2.9, whose older switches may refuse to be read
            return "tf32" in (cudnn.conv.fp32_precision, cuda.matmul.fp32_precision)
        return cudnn.allow_tf32 or cuda.matmul.allow_tf32
    import tensorflow as tf

    return tf.config.experimental.tensor_float_32_execution_enabled()
