"""Chooses the backend, then imports and runs a command."""

import importlib
import importlib.util
import os
import platform
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from keras_vda_launcher.cluster import check_cluster, cluster_backend

BACKENDS = ("tensorflow", "jax", "torch")
RESUMABLE = ("train", "search", "table", "figures", "datasets")


class Mistake(click.ClickException):
    exit_code = 2


def start(command: str, backend: str | None, **arguments: Any) -> None:
    """Run `keras_vda.cli.<command>.main`, turning mistakes and signals into exit statuses."""
    cluster = cluster_backend() if command == "train" else None
    _choose_backend(backend or os.environ.get("KERAS_BACKEND") or cluster)
    if command == "train":
        check_cluster(os.environ["KERAS_BACKEND"], arguments["settings"].get("devices"))
        arguments["clustered"] = cluster is not None
    if command == "search":  # the chief must leave the GPU's memory to its workers
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    signals: list[int] = []

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        with _without_native_logs():
            module = importlib.import_module(f"keras_vda.cli.{command}")
        from keras_vda.cli.console import guarded
        from keras_vda.hardware import keep_compiled_steps

        if "settings" in arguments and cluster is None:
            keep_compiled_steps((arguments["settings"] | arguments).get("cache_dir"))
        sys.exit(guarded(module.main, **arguments))
    except (KeyboardInterrupt, Exception) as error:
        # Native code may turn the interruption into an error of its own.
        if not signals and not isinstance(error, KeyboardInterrupt):
            raise
        advice = " Repeat the command to go on from there." if command in RESUMABLE else ""
        click.echo(f"\nStopped.{' The work so far is saved.' if advice else ''}{advice}", err=True)
        sys.exit(128 + (signals[0] if signals else signal.SIGINT))


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """TensorFlow writes banners as it loads, before it reads its own log level."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _choose_backend(chosen: str | None) -> None:
    installed = [name for name in BACKENDS if _is_installed(name)]
    backend = chosen or _best_backend(installed)
    if backend not in BACKENDS:
        raise Mistake(f"Unknown backend {backend!r}. Choose --backend from {', '.join(BACKENDS)}.")
    if backend not in installed:
        raise Mistake(f"The {backend} backend is not installed. Run: pip install {backend}")
    os.environ["KERAS_BACKEND"] = backend
    for name, value in backend_defaults(backend).items():
        os.environ.setdefault(name, value)


def backend_defaults(backend: str) -> dict[str, str]:
    """Environment variables that must be set before the backend is imported."""
    defaults = {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_VERBOSITY": "error"}
    if backend != "tensorflow":  # KerasHub imports TensorFlow, which would claim the whole GPU
        defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
        defaults["TF_ENABLE_ONEDNN_OPTS"] = "0"  # and announce kernels that nothing uses
    elif platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow picks these kernels only for recent Intel chips; others gain as much.
        defaults["TF_ENABLE_ONEDNN_OPTS"] = "1"
    return defaults


def has_gpu_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") not in (
        "",
        "-1",
    )


def _best_backend(installed: list[str]) -> str:
    """Told from the installed packages, since asking each backend would take seconds."""
    able = [name for name in installed if _has_cuda(name)] if has_gpu_driver() else []
    return next(iter(able or installed), BACKENDS[0])


def _has_cuda(backend: str) -> bool:
    if backend == "jax":
        return any("cuda" in plugin.name for plugin in metadata.entry_points(group="jax_plugins"))
    if backend == "torch":
        spec = importlib.util.find_spec("torch")
        return bool(spec and spec.origin and any(Path(spec.origin).parent.glob("lib/*torch_cuda*")))
    # TensorFlow's `and-cuda` extra brings the compiler; a system-wide CUDA has it on the path.
    return sys.platform == "linux" and (
        bool(shutil.which("ptxas")) or any(metadata.distributions(name="nvidia-cuda-nvcc-cu12"))
    )


def _is_installed(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:  # an import hook may block it
        return False
