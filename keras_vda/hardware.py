"""What the backend computes on, and the precision and batch size that suit it."""

import ctypes
import os
import platform
import re
import timeit
from functools import cache
from pathlib import Path

import joblib
import keras

from keras_vda.backends import backend
from keras_vda.backends.base import Device
from keras_vda.common import Config
from keras_vda_launcher.backends import why_on_cpu
from keras_vda_launcher.locations import cache_folder

CPU = "the CPU"

if keras.backend.backend() != "tensorflow":  # KerasHub imports it, and it would claim the whole GPU
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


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
    return {
        "processor": _processor("model name") or platform.processor() or platform.machine(),
        "threads": backend.threads() or cores(),
        "device": device_name(),
        "bfloat16_products": has_bfloat16_products(),
    }


def has_bfloat16_products() -> bool:
    """Whether the backend is on a CPU that multiplies bfloat16 faster than float32, and may."""
    is_wanted = backend.uses_fast_kernels and backend.images_in_bfloat16 and device_name() == CPU
    return bool(is_wanted) and "avx512_bf16" in _processor("flags").split()


def unused_gpu() -> str | None:
    """What to install or choose, if the machine has an NVIDIA GPU and the backend is on the CPU."""
    return why_on_cpu(keras.backend.backend()) if device_name() == CPU else None


def arithmetic() -> str | None:
    """The format that the device rounds float32 to in matrix products and convolutions, if any."""
    name, generation = _device()
    # NVIDIA_TF32_OVERRIDE does not count: it reaches cuBLAS and cuDNN, but not compiled kernels.
    rounding = "tf32" if generation >= 8 else "bfloat16" if "TPU" in name else None
    return rounding if rounding and backend.may_round() else None


def images_at_once() -> int:
    """How many images a backbone is given when it only predicts."""
    return 64 if has_accelerator() else backend.images_on_cpu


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
    backend.keep_compiled_steps(cache_folder(cache_dir) / "compiled")


def release_freed_memory() -> None:
    """Building a network leaves holes in glibc's heap, which are too small for its activations."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _processor(field: str) -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(rf"{field}\s*: (.*)", listing.read_text() if listing.exists() else "")
    return found[1] if found else ""


def _placement() -> str:
    return str((keras.ops.ones(()) + 1).device).lower()


def _device() -> Device:
    if not has_accelerator():
        others = {"mps": "Apple's GPU", "xpu": "Intel's GPU"}
        return Device(others.get(_placement().partition(":")[0], CPU))
    return backend.accelerator(_placement())
