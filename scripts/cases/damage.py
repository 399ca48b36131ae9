"""Ruins images as a failing camera would."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from keras_vda.common import Array

SIDE = 224


def _defocused(image: Image.Image, radius: float, noise: Array) -> Array:
    return np.asarray(image.filter(ImageFilter.GaussianBlur(radius)))


def _dark(image: Image.Image, stops: float, noise: Array) -> Array:
    return np.asarray(image) / 2**stops + 2 * noise


def _noisy(image: Image.Image, deviation: float, noise: Array) -> Array:
    return np.asarray(image) + deviation * noise


DAMAGE: dict[str, tuple[Callable[[Image.Image, float, Array], Array], float]] = {
    "defocus": (_defocused, 7),
    "heavy defocus": (_defocused, 18),
    "darkness": (_dark, 5),
    "heavy darkness": (_dark, 7),
    "noise": (_noisy, 100),
    "heavy noise": (_noisy, 300),
}


def ruined(path: Path, damage: str, seed: int, file: Path) -> Path:
    """Writes `file`, unless it is there."""
    if not file.exists():
        ruin, strength = DAMAGE[damage]
        image = Image.open(path).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
        pixels = ruin(image, strength, np.random.default_rng(seed).normal(size=(SIDE, SIDE, 3)))
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).round().astype("uint8")).save(file, compress_level=1)
    return file
