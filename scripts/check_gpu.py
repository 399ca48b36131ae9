"""Checks this machine's GPU with every backend that can use it. It needs no network.

Parity with the CPU, mixed precision, a short search with a trained backbone, then the benchmark.
"""

import csv
import importlib.util
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
from speed.measuring import CASES, SCRIPTS, environment
from speed.workload import Workload

from keras_vda_launcher.backends import BACKENDS

# The error that each precision may make, as a share of the weights' movement in float32 on a CPU.
TOLERANCES = {"float32": 1e-3, "mixed_float16": 0.02, "mixed_bfloat16": 0.1}
SHARING_THE_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
EXACT = {"NVIDIA_TF32_OVERRIDE": "0", "JAX_DEFAULT_MATMUL_PRECISION": "float32"}
WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
TRIALS = 2


@click.command(help=__doc__)
@click.option("--benchmark/--no-benchmark", default=True)
def main(benchmark: bool) -> None:
    started = time.monotonic()
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(8) as pool:
        folder = Path(scratch)
        on_cpu = pool.submit(probe, installed[-1], folder / "cpu.npz", WITHOUT_GPU, "float32")
        probes = {
            b: pool.submit(probe, b, folder / f"{b}.npz", EXACT, *TOLERANCES) for b in installed
        }
        searches = {b: pool.submit(search, b, folder / b) for b in installed}
        able = [backend for backend in installed if probes[backend].result()["on_gpu"]]
        if not able:
            raise click.ClickException(f"None of {', '.join(installed)} finds a GPU.")
        passed = [compare(b, probes[b].result(), on_cpu.result()) for b in able]
        for backend in able:
            finished = searches[backend].result()
            passed.append(report(f"{backend}: {finished} of {TRIALS} trials", finished == TRIALS))
    if benchmark:
        flags = [f"--backend={name}" for name in able] + [f"--case={case}" for case in CASES]
        command = [sys.executable, str(SCRIPTS / "benchmark.py"), "--quick", "--json", *flags]
        passed.append(report("benchmark", subprocess.run(command).returncode == 0))
    print(f"{time.monotonic() - started:.0f} s")
    sys.exit(not all(passed))


def probe(
    backend: str, file: Path, settings: dict[str, str], *policies: str
) -> dict[str, np.ndarray]:
    run(backend, settings, "-m", "speed.gpu_probe", str(file), *policies)
    with np.load(file) as saved:
        return dict(saved)


def compare(backend: str, found: dict[str, np.ndarray], on_cpu: dict[str, np.ndarray]) -> bool:
    passed = []
    for method in ("mcc", "fixbi"):
        expected = on_cpu[f"{method} float32"]
        for policy, tolerance in TOLERANCES.items():
            difference = found[f"{method} {policy}"] - expected
            error = float(np.linalg.norm(difference) / np.linalg.norm(expected))
            passed.append(
                report(f"{backend}: {method}, {policy}, off by {error:.1e}", error < tolerance)
            )
    return all(passed)


def search(backend: str, folder: Path) -> int:
    """The number of trials that finish."""
    Workload(str(folder), 0, 0, 0, 0, 0, 0, files=124).write_images()
    backbone = str(folder / "resnet.keras")
    small = f"from speed.keras_networks import resnet; resnet((1,)).save({backbone!r})"
    run(backend, WITHOUT_GPU, "-c", small)
    flags = [f"--{name}={folder / name}" for name in ("source", "target", "out")]
    flags += [f"--backbone={backbone}", f"--cache-dir={folder}", f"--trials={TRIALS}"]
    flags += ["--method=mcc", "--batch-size=8"]
    run(backend, {}, "../tuning/search.py", "--recipe=paper", "--steps=4", *flags)
    with (folder / "out" / "trials.csv").open(encoding="utf-8-sig") as file:
        return sum(row["status"] != "failed" for row in csv.DictReader(file)) - 1  # source-only


def run(backend: str, settings: dict[str, str], *arguments: str) -> None:
    variables = environment(backend) | SHARING_THE_GPU | settings
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=SCRIPTS, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(
            f"{backend} failed in {' '.join(arguments)}:\n{done.stderr[-3000:]}"
        )


def report(check: str, passed: bool) -> bool:
    print(f"{'ok' if passed else 'FAILED':6} {check}", flush=True)
    return bool(passed)


if __name__ == "__main__":
    main()
