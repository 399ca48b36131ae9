"""`keras-vda doctor`. It imports neither Keras nor a backend, so that it works when they do not."""

import os
import platform
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from keras_vda_launcher import backends, gpus
from keras_vda_launcher.locations import cache_folder, data_folder
from keras_vda_launcher.probe import Answer

PACKAGES = ("keras-vda", "keras", "keras-hub", "keras-tuner", "numpy", "pillow")
VARIABLES = ("KERAS_BACKEND", "CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "KERAS_TORCH_DEVICE")


def diagnose() -> Iterator[tuple[str, str]]:
    """The report's lines, each with its title."""
    yield "Python", f"{platform.python_version()} on {platform.platform()}, at {sys.executable}"
    for name in PACKAGES:
        yield name, backends.version(name) or "not installed"
    yield "Cache", str(cache_folder())
    yield "Data sets", str(data_folder())
    yield from ((name, repr(os.environ[name])) for name in VARIABLES if name in os.environ)
    drivers = "".join(f"; driver {each}" for each in gpus.query("driver_version")[:1])
    yield "NVIDIA GPUs", ", ".join(gpus.query("name")) + drivers or "none that nvidia-smi lists"

    installed = backends.installed_backends()
    with ThreadPoolExecutor() as pool:
        answers = dict(zip(installed, pool.map(backends.ask, installed), strict=True))
    for name in backends.BACKENDS:
        yield name, _describe(name, answers[name]) if name in answers else "not installed"
    chosen = os.environ.get("KERAS_BACKEND") or backends.best_backend()
    yield "Default backend", chosen
    if advice := _advice(chosen, answers):
        yield "Advice", advice


def _describe(backend: str, answer: Answer) -> str:
    version = backends.version(backend) or backends.version(f"{backend}-cpu") or "installed"
    if answer.error:
        return f"{version}, fails: {answer.error}"
    return f"{version}, computes on {', '.join(answer.gpus) or 'the CPU'}"


def _advice(chosen: str, answers: dict[str, Answer]) -> str | None:
    working = [name for name, answer in answers.items() if not answer.error]
    on_gpu = [name for name in working if answers[name].gpus]
    if chosen in on_gpu:
        return None
    if on_gpu:
        return f"{chosen} does not use the GPU, and {on_gpu[0]} does. Use --backend {on_gpu[0]}."
    if chosen in working:
        return backends.why_on_cpu(chosen)
    if working:
        return f"{chosen} does not work here. Use --backend {working[0]}."
    return "No backend works. Install one afresh: pip install --force-reinstall jax"
