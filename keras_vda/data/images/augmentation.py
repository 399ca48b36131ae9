"""A strong augmentation of geometry and colour, for training on pseudo-labels."""

import math

import numpy as np
from PIL import Image, ImageEnhance

TURNED_SHARE = 0.5  # get any angle and perhaps a flip; the rest keep a 6 apart from a 9
TILT = math.radians(30)  # of the others
ZOOM = (0.8, 2.0)
STRETCH = SHIFT = 0.15
JITTER = 0.5  # the largest logarithm of a change in contrast or gamma
GREY_SHARE = 0.15


def random_affine(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """Of a square image. What lies outside gets the mean colour of its top and bottom rows."""
    is_turned = rng.random() < TURNED_SHARE
    angle = rng.uniform(-1, 1) * (math.pi if is_turned else TILT)
    flip = rng.choice([-1, 1]) if is_turned else 1
    zoom, stretch = np.exp([rng.uniform(*np.log(ZOOM)), rng.uniform(-STRETCH, STRETCH)])
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    # From the result's pixels to the image's.
    matrix = rotation * [flip * stretch, 1 / stretch] * image.width / (size * zoom)
    offset = (image.width * (1 + rng.uniform(-SHIFT, SHIFT, 2)) - matrix @ [size, size]) / 2
    fill = np.asarray(image)[[0, -1]].mean(axis=(0, 1)).round().astype(int)
    return image.transform(
        (size, size),
        Image.Transform.AFFINE,
        np.column_stack([matrix, offset]).ravel().tolist(),
        Image.Resampling.BILINEAR,
        fillcolor=tuple(fill.tolist()),
    )


def color_jitter(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Saturation, contrast, brightness and gamma, partly for each channel, as stains differ."""

    def jitter(count: int = 1) -> np.ndarray:
        return rng.uniform(-JITTER, JITTER, (count, 1))

    saturation = math.exp(1.5 * jitter().item()) * (rng.random() > GREY_SHARE)
    image = ImageEnhance.Color(image).enhance(saturation)
    levels = np.linspace(0, 1, 256)
    means = np.reshape(image.histogram(), (3, 256)) @ levels[:, None] / math.prod(image.size)
    curves = means + (levels - means) * np.exp(jitter() + jitter(3) / 2)
    curves = (curves + jitter() / 4 + jitter(3) / 5).clip(0, 1) ** np.exp(jitter())
    return image.point((255 * curves).round().astype(int).ravel().tolist())
