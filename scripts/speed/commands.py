"""Times whole commands, as a user types them."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from speed.measuring import SCRIPTS
from speed.workload import Workload

FIRST_IMAGES = 500  # of each domain
REPEATS = 3  # of a short command; the shortest time counts


def seconds(*arguments: object, within: Path = SCRIPTS, **variables: object) -> float:
    """For Python with these arguments, in that folder."""
    settings = os.environ | {name: str(value) for name, value in variables.items()}
    started, command = time.monotonic(), [sys.executable, *map(str, arguments)]
    subprocess.run(command, cwd=within, env=settings, check=True, capture_output=True)
    return round(time.monotonic() - started, 2)


def whole_runs(backend: str, work: Workload) -> dict[str, float]:
    """MCC on random weights, with every cache empty at first."""
    folder = Path(work.folder)
    backbone = str(folder / "dinov2.keras")

    def timed(*arguments: str) -> float:
        return seconds(*arguments, KERAS_BACKEND=backend, KERAS_VDA_CACHE=folder / backend)

    timed("-c", f"from speed.keras_networks import *; dinov2_small().save({backbone!r})")
    train = ["train.py", "--method", "mcc", "--backbone", backbone, "--overwrite"]
    train += [f"--{name}={folder / name}" for name in ("source", "target", "out")]
    return {
        "help": timed("train.py", "--help"),
        "import": timed("-c", "import keras_vda"),
        "cold_run": timed(*train),
        "warm_run": timed(*train),
    }


def default_runs(release: Path, work: Workload) -> Iterator[tuple[str, float, float]]:
    """Each title, with our seconds and the other's. `release` is a checkout of keras_vda."""
    work = replace(work, folder=f"{work.folder}/first", files=FIRST_IMAGES)
    work.write_images()
    folder, trees = Path(work.folder), {"ours": SCRIPTS.parent, "release": release.resolve()}

    def command(name: str, *flags: object, **variables: object) -> float:
        # Python looks for the package in its working directory first.
        return seconds("-m", "keras_vda_launcher", *flags, within=trees[name], **variables)

    def cold(name: str, run: str, **variables: object) -> float:
        flags = [f"--{side}={folder / side}" for side in ("source", "target")]
        cache = folder / f"{run}-cache"
        return command(
            name, "train", *flags, "--out", folder / run, KERAS_VDA_CACHE=cache, **variables
        )

    def warm(name: str) -> float:
        flags = ["train", "--task", "A-W", "--overwrite", "--out", folder / f"{name}-warm"]
        return min(command(name, *flags) for _ in range(REPEATS))  # the first may fill the cache

    def student(name: str) -> float:
        run, cache = folder / f"{name}-student", folder / f"{name}-cache"
        command(name, "distill", folder / name, "--out", run, KERAS_VDA_CACHE=cache)
        return min(command(name, "predict", run, work.paths("target")[0]) for _ in range(REPEATS))

    ours, theirs = (cold(name, name) for name in trees)
    yield "Cold train", ours, theirs
    exact = cold("ours", "exact", KERAS_VDA_FAST_KERNELS=0)
    yield "Cold train in float32", exact, theirs
    plain = seconds("-m", "speed.transformers_peer", folder)
    yield "Cold train, against Transformers' features", ours, plain
    yield "Cold train in float32, against those", exact, plain
    yield "Warm train on A-W", warm("ours"), warm("release")
    yield "A student's predict of one image", student("ours"), (theirs := student("release"))
    bare = (seconds("-c", "import keras", KERAS_BACKEND="tensorflow") for _ in range(REPEATS))
    yield "Importing Keras alone, against that", min(bare), theirs
