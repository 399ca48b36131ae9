"""Which backends are installed, which can use the GPU, and what the others lack."""

import ctypes.util
import importlib.util
import os
import platform
import shutil
import sys
from importlib import metadata
from pathlib import Path

from keras_vda_launcher import gpus, probe

BACKENDS = ("tensorflow", "jax", "torch")
# Without these, TensorFlow takes all of the GPU's memory at its first computation, and JAX most.
MEMORY_ON_DEMAND = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
CUDA_PACKAGES = {"tensorflow": '"tensorflow[and-cuda]"', "jax": '"jax[cuda12]"'}
CUDA_TORCH = "install a CUDA build of torch, as pytorch.org shows"


def installed_backends() -> list[str]:
    return [name for name in BACKENDS if _is_installed(name)]


def backend_defaults(backend: str) -> dict[str, str]:
    """Environment variables that must be set before the backend is imported."""
    defaults = {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_VERBOSITY": "error"}
    # NumPy and SciPy each have a pool of threads, and the idle one would spin on the other's cores.
    defaults["OPENBLAS_THREAD_TIMEOUT"] = "12"
    if backend != "tensorflow":  # KerasHub imports TensorFlow, which would claim the whole GPU
        defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        defaults["TF_ENABLE_ONEDNN_OPTS"] = "0"  # and announce kernels that nothing uses
    elif platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow picks these kernels only for recent Intel chips; others gain as much.
        defaults["TF_ENABLE_ONEDNN_OPTS"] = "1"
    if backend == "torch" and sys.platform == "darwin":  # Apple's GPU lacks some operations
        defaults["PYTORCH_ENABLE_MPS_FALLBACK"] = "1"
    return defaults


def best_backend() -> str:
    """The first that computes on the GPU. Only those with CUDA are asked: it takes seconds."""
    installed = installed_backends()
    able = [name for name in installed if has_cuda(name)] if gpus.has_gpu_driver() else []
    # JAX's CUDA packages also make TensorFlow seem to have CUDA, but not the other way round.
    working = (name for name in sorted(able, key="jax".__ne__) if ask(name).gpus)
    return next(working, next(iter(installed), BACKENDS[0]))


def ask(backend: str) -> probe.Answer:
    return probe.ask(backend, backend_defaults(backend) | os.environ | MEMORY_ON_DEMAND)


def has_cuda(backend: str) -> bool:
    """Whether what the backend needs for an NVIDIA GPU is installed."""
    if backend == "jax":
        return any("cuda" in plugin.name for plugin in metadata.entry_points(group="jax_plugins"))
    if backend == "torch":
        spec = importlib.util.find_spec("torch")
        return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("lib/*torch_cuda*")))
    if sys.platform != "linux" or version("tensorflow-cpu"):
        return False
    # Its builds load CUDA 12, from the `and-cuda` extra or from the system.
    if version("nvidia-cudnn-cu12"):
        return bool(version("nvidia-cuda-nvcc-cu12") or shutil.which("ptxas"))
    return bool(ctypes.util.find_library("cudnn") and shutil.which("ptxas"))


def why_on_cpu(backend: str) -> str | None:
    """The remedy for a backend on the CPU, unless there is no GPU or the user has hidden it."""
    choice = {"jax": "JAX_PLATFORMS", "torch": "KERAS_TORCH_DEVICE"}.get(backend, "")
    if gpus.are_hidden() or os.environ.get(choice) == "cpu":
        return None
    if not (names := gpus.query("name")):
        if not gpus.has_card():
            return None
        return (
            "This machine's NVIDIA GPU is not used, because `nvidia-smi` finds no working driver. "
            "Install NVIDIA's driver and restart, or start the container with --gpus all."
        )
    if has_cuda(backend):
        remedy = (
            f"{backend} has CUDA, but cannot start it. Check that the driver is new enough for "
            "that CUDA, and CUDA_VISIBLE_DEVICES; `keras-vda doctor` tries every backend"
        )
    else:
        remedy = f"{backend} lacks CUDA. To add it, {_how_to_add_cuda(backend)}"
    if able := [name for name in installed_backends() if name != backend and has_cuda(name)]:
        remedy += f". Or use --backend {able[0]} (KERAS_BACKEND={able[0]}), which has CUDA"
    return f"The GPU ({names[0]}) is not used: {remedy}."


def version(package: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=package)), None)


def _how_to_add_cuda(backend: str) -> str:
    if backend == "torch":
        return CUDA_TORCH
    if sys.platform != "linux":
        return f"use WSL 2; or {CUDA_TORCH}, and use --backend torch"
    return f"run: pip install {CUDA_PACKAGES[backend]}"


def _is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:  # an import hook may block it
        return False
