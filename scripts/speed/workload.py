"""The work, and how it is timed. Images and weights are generated: speed depends on neither."""

import gc
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import joblib
import numpy as np
from PIL import Image

from speed.memory import peak_bytes

CLASSES = 31
IMAGE_SIZE = 224
FILE_SIZE = 300  # as Office-31's Amazon images
FEATURE_WIDTH = 384  # DINOv2-small's
HEAD_BATCH = 36
HEAD_STEPS = 250
INPUT_BATCH = 36
CORES = joblib.cpu_count()

# The clock at the start, after the round that compiles, and after each timed round.
Marks: TypeAlias = list[float]


@dataclass(frozen=True)
class Workload:
    """
    Attributes:
        folder: Holds the images, and whatever a case writes.
        rounds: How many times each case is timed.
        mcc_batch: Images from each domain in an MCC step.
        fixbi_batch: Likewise for FixBi.
        steps: ResNet-50 steps in a round.
        input_steps: Batches of the input pipeline in a round.
        extracted: Images whose features are computed in a round.
        files: Images in each domain.
    """

    folder: str
    rounds: int
    mcc_batch: int
    fixbi_batch: int
    steps: int
    input_steps: int
    extracted: int
    files: int

    def write_images(self) -> None:
        rng = np.random.default_rng(0)
        for domain in ("source", "target"):
            for path in self.paths(domain):
                path.parent.mkdir(parents=True, exist_ok=True)
                # Enlarged noise compresses about as well as a photograph.
                noise = Image.fromarray(rng.integers(256, size=(40, 40, 3), dtype="uint8"))
                noise.resize((FILE_SIZE, FILE_SIZE), Image.Resampling.BICUBIC).save(path)

    def paths(self, domain: str) -> list[Path]:
        folder = Path(self.folder, domain)
        return [folder / f"class{i % CLASSES:02}" / f"{i}.jpg" for i in range(self.files)]

    def repeated(self, one_round: Callable[[], object]) -> Marks:
        marks = [time.time()]
        for _ in range(1 + self.rounds):
            one_round()
            marks.append(time.time())
        return marks


def cached_features() -> tuple[Any, Any, Any]:
    """Source rows, their labels, and target rows."""
    rng = np.random.default_rng(0)
    source, target = rng.standard_normal((2, 50 * HEAD_BATCH, FEATURE_WIDTH), "float32")
    return source, rng.integers(CLASSES, size=len(source)), target


def serve(cases: dict[str, Callable[[Workload], Marks]]) -> None:
    """A contender's `main`: takes a workload and case names, and prints a line for each case."""
    work, imports = Workload(**json.loads(sys.argv[1])), peak_bytes()
    for name in sys.argv[2:]:
        marks = cases[name](work)
        figures = {"case": name, "marks": marks, "peak_bytes": peak_bytes() - imports}
        print(json.dumps(figures), flush=True)
        gc.collect()  # or the next case's peak would count this one's models
