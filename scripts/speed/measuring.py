"""Runs each contender in a process of its own, and turns its clock marks into figures."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from keras_vda_launcher.backends import BACKENDS, backend_defaults
from speed import workload as w
from speed.workload import Workload

SCRIPTS = Path(__file__).parents[1]
PLAIN, SKADA = "plain PyTorch", "skada"
# By rising memory, since a process only knows its peak so far.
CASES = ("input", "head_training", "features_dinov2", "features_resnet50", "mcc_step", "fixbi_step")
# Further rows of each backend: the same networks and rows in Keras's own `fit`, with cross-entropy.
STOCK = {"head_training": "stock_head_training", "mcc_step": "stock_mcc_step"}
UNTUNED, COMPILED = "untuned_mcc_step", "compiled_mcc_step"  # further rows of plain PyTorch


class Timing(NamedTuple):
    """Milliseconds for a step, a batch of input, or an image's features."""

    contender: str
    case: str
    median: float
    fastest: float
    slowest: float
    first_round_extra_s: float  # building, compiling and warming up
    peak_gb: float  # of the main process's own memory, beyond what its imports took
    gpu_busy: float | None  # in percent


def measure(contender: str, cases: Sequence[str], work: Workload) -> Iterator[Timing]:
    module = {PLAIN: "plain_torch", SKADA: "skada_peer"}.get(contender, "ours")
    command = [sys.executable, "-m", f"speed.{module}", json.dumps(asdict(work)), *cases]
    with (
        _gpu_load() as load,
        subprocess.Popen(
            command, cwd=SCRIPTS, env=environment(contender), stdout=subprocess.PIPE, text=True
        ) as process,
    ):
        for line in process.stdout or ():
            if line.startswith('{"case"'):
                yield _timing(contender, work, load, **json.loads(line))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, f"the benchmark of {contender}")


def environment(contender: str) -> dict[str, str]:
    """For a backend, what the command would set."""
    if contender not in BACKENDS:
        return dict(os.environ)
    return backend_defaults(contender) | os.environ | {"KERAS_BACKEND": contender}


def _timing(
    contender: str,
    work: Workload,
    load: list[tuple[float, float]],
    case: str,
    marks: list[float],
    peak_bytes: int,
) -> Timing:
    first, *rounds = (end - start for start, end in pairwise(marks))
    counts = {"input": work.input_steps, "head_training": w.HEAD_STEPS}
    count = counts.get(
        case.removeprefix("stock_"), work.extracted if case.startswith("features") else work.steps
    )
    typical = statistics.median(rounds)
    median, fastest, slowest = (
        round(1000 * seconds / count, 3) for seconds in (typical, min(rounds), max(rounds))
    )
    # A sample looks back by up to a second.
    busy = [percent for when, percent in load if marks[1] + 1 < when < marks[-1]]
    mean_busy = round(statistics.mean(busy)) if busy else None
    extra, peak = round(max(0, first - typical), 1), round(peak_bytes / 1e9, 2)
    return Timing(contender, case, median, fastest, slowest, extra, peak, mean_busy)


@contextmanager
def _gpu_load() -> Iterator[list[tuple[float, float]]]:
    """A list that fills with the time and the first GPU's load."""
    samples: list[tuple[float, float]] = []
    if not shutil.which("nvidia-smi"):
        yield samples
        return
    query = ["--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    query += ["-lms", "200"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as process:

        def collect() -> None:
            for line in process.stdout or ():
                if line.strip().isdecimal():
                    samples.append((time.time(), float(line)))

        reader = threading.Thread(target=collect)
        reader.start()
        try:
            yield samples
        finally:
            process.terminate()
            reader.join()
