"""Measures a whole fast run after its features, at DomainNet's size and at a tenth of it.

    python scripts/scale.py [--rows 600000] [--width 2048] [--method fixbi]

It generates features into a temporary cache, 4 × rows × width bytes of it. Each size then trains,
predicts, scores and writes its report in a fresh process. The exit status is 1 if that takes 4 GB
or more, or if its time grows faster than the rows.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from speed.memory import peak_bytes

if TYPE_CHECKING:
    from keras_vda.data.cache.features import FeatureCache
    from keras_vda.data.labels.domains import Domain

MAX_BYTES = 4e9
SHRINK = 10
BLOCK_ROWS = 4096
IMAGE_SIZE = 8


class Measurement(NamedTuple):
    rows: int
    training_s: float  # all times are the processor's, which other work on the machine spares
    scoring_s: float
    peak_bytes: int
    accuracy: float

    @property
    def total_s(self) -> float:
        return self.training_s + self.scoring_s


def generated_domain(
    name: str, rows: int, centers: np.ndarray, cache: "FeatureCache", rng: np.random.Generator
) -> "Domain":
    """Files that do not exist, whose features are in the cache."""
    from keras_vda.data.labels.domains import Domain

    labels, shift = np.arange(rows) % len(centers), rng.normal(0, 0.1, centers.shape[1])
    digests = [rng.bytes(32) for _ in range(rows)]
    shifted = (centers + shift).astype("float32")
    for first in range(0, rows, BLOCK_ROWS):
        block = shifted[labels[first : first + BLOCK_ROWS]]
        cache.add(digests[first : first + BLOCK_ROWS], block + rng.random(block.shape, "float32"))
    names = [f"class_{label:03}" for label in range(len(centers))]
    paths = [Path(f"domainnet/{name}/{names[y]}/{name}_{i:06}.jpg") for i, y in enumerate(labels)]
    return Domain(name, paths, [names[label] for label in labels], digests=digests)


def measure(rows: int, options: argparse.Namespace) -> Measurement:
    import keras

    from keras_vda.data.tasks import Task
    from keras_vda.runs.directory import RunDirectory
    from keras_vda.runs.experiment import Experiment
    from keras_vda.runs.training import complete
    from keras_vda.training.progress import Progress
    from keras_vda_launcher.settings import Settings

    class Clock(Progress):
        trained = 0.0

        def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
            self.trained = time.process_time()

    shape, rng = (IMAGE_SIZE, IMAGE_SIZE, 3), np.random.default_rng(0)
    stack = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(options.width)]
    settings = {"source": "source", "target": "target", "method": options.method, "recipe": "fast"}
    settings |= {"backbone": keras.Sequential([keras.Input(shape), *stack])}
    with tempfile.TemporaryDirectory() as folder:
        clock = Clock()
        experiment = Experiment(
            Settings(**settings, image_size=IMAGE_SIZE, cache_dir=folder), clock
        )
        cache = experiment.features.cache(experiment.backbone, IMAGE_SIZE, experiment.draft.view)
        centers = rng.normal(0, 3 / options.width**0.5, (options.classes, options.width))
        targets = round(rows * options.target_share)
        source = generated_domain("source", rows - targets, centers, cache, rng)
        target = generated_domain("target", targets, centers, cache, rng)

        started = time.process_time()
        experiment.task = Task([source], [target])
        run = complete(experiment, experiment.plan, RunDirectory(Path(folder, "run")))
        training, scoring = clock.trained - started, time.process_time() - clock.trained
    return Measurement(rows, training, scoring, peak_bytes(), run.metrics["target_accuracy"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=600_000, help="of both domains together")
    parser.add_argument("--classes", type=int, default=345)
    parser.add_argument("--width", type=int, default=2048, help="ResNet's; DINOv2-small has 384")
    parser.add_argument("--target-share", type=float, default=0.9, help="only the target is scored")
    parser.add_argument("--method", default="fixbi", help="fixbi trains and scores three models")
    options = parser.parse_args()
    if (
        min(options.target_share, 1 - options.target_share) * options.rows
        < SHRINK * options.classes
    ):
        parser.error("A tenth of each domain needs a row for each class.")

    print("| Rows | Training | Scoring and report | Peak memory | Accuracy |\n" + "|---" * 5 + "|")
    found = []
    for rows in (options.rows // SHRINK, options.rows):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found.append(each := process.submit(measure, rows, options).result())
        print(
            f"| {rows:,} | {each.training_s:.0f} s | {each.scoring_s:.0f} s "
            f"| {each.peak_bytes / 1e9:.2f} GB | {each.accuracy:.1f} % |",
            flush=True,
        )
    small, large = found
    growth = large.total_s / small.total_s
    print(f"{SHRINK} times the rows took {growth:.1f} times as long.")
    return int(large.peak_bytes >= MAX_BYTES or growth > SHRINK)


if __name__ == "__main__":
    sys.exit(main())
