"""Checks whole runs on generated images, with a small backbone that they train."""

import importlib.util
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from PIL import Image

import keras_vda as vda
from checks.findings import Findings
from keras_vda.runs.export import FORMATS
from keras_vda.search import tune

SIZE = 32
COLORS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
TRIALS = 2


def export(findings: Findings) -> None:
    """An export is kept only if it predicts as the run does."""
    run = vda.train(**_settings(findings.folder), method="fixbi", baseline="mcc")
    accuracy = run.metrics["target_accuracy"]
    findings.expect("target accuracy", accuracy, accuracy > 90)
    for name, each in FORMATS.items():
        has_packages = all(map(importlib.util.find_spec, each.packages))
        if keras.backend.backend() not in each.backends or not has_packages:
            findings.figures[name] = "skipped: it needs another backend or an extra"
            continue
        try:
            exported = run.export(findings.folder / f"{name}{each.suffix}", name)
            findings.figures[f"{name} differs by"] = exported.difference
        except vda.InputError as error:
            findings.expect(name, str(error), False)


def search(findings: Findings) -> None:
    """Two workers and their chief share the device."""
    found = tune(**_settings(findings.folder), method="mcc", trials=TRIALS, workers=2)
    statuses = [row["status"] for row in found.trials] if found else []
    findings.expect(
        "the trials and their peers", statuses, statuses == ["completed"] * (2 + TRIALS)
    )
    logs = list(findings.folder.glob("out/**/worker*.log"))
    died = [log.name for log in logs if b"Traceback" in log.read_bytes()]
    findings.expect("workers that crashed", died, len(logs) == 2 and not died)


def _settings(folder: Path) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    for domain, haze in (("source", 0), ("target", 30)):
        for name, color in COLORS.items():
            (folder / domain / name).mkdir(parents=True)
            for i, pixels in enumerate(rng.normal(color, 25, (12, SIZE, SIZE, 3)) + haze):
                image = Image.fromarray(pixels.clip(0, 255).astype("uint8"))
                image.save(folder / domain / name / f"{i}.png")
    keras.utils.set_random_seed(0)
    stack = [layers.Rescaling(1 / 64, -2), layers.Conv2D(32, 3, strides=2)]
    stack += [layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    keras.Sequential([keras.Input((SIZE, SIZE, 3)), *stack]).save(folder / "backbone.keras")
    paths = {name: str(folder / name) for name in ("source", "target", "out", "cache_dir")}
    small = {"backbone": str(folder / "backbone.keras"), "image_size": SIZE, "bottleneck": 32}
    return paths | small | {"recipe": "paper", "steps": 30, "batch_size": 12}
