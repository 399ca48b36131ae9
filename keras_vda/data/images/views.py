"""The ways an image becomes a square of pixels: plain resizes, and the papers' augmentations."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from PIL import Image

from keras_vda.common import Array
from keras_vda.data.images.augmentation import color_jitter, random_affine
from keras_vda.data.images.reading import ImagePath, with_image
from keras_vda.threads import MAX_THREADS, in_threads

View: TypeAlias = Callable[[Image.Image, int, np.random.Generator], Image.Image]

CROP_MARGIN = 256 / 224  # the papers resize to 256 and crop 224
AUGMENTING_THREADS = 2  # crops are so quick that more only wait for the interpreter lock


def square(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    return image.resize((size, size), Image.Resampling.BICUBIC)


def center_crop(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    image = _with_margin(image, size)
    edge = round((image.width - size) / 2)
    return image.crop((edge, edge, edge + size, edge + size))


def center_crop_flip(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    return _maybe_flipped(center_crop(image, size, rng), rng)


def random_crop(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    image = _with_margin(image, size)
    left, top = rng.integers(image.width - size + 1, size=2).tolist()
    return _maybe_flipped(image.crop((left, top, left + size, top + size)), rng)


def random_resized_crop(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """A crop of 8 to 100 % of the area, with an aspect ratio from 3:4 to 4:3."""
    image = _with_margin(image, size)
    side = image.width
    width = height = side + 1
    while max(width, height) > side:
        area = rng.uniform(0.08, 1.0) * side**2
        aspect = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = (max(1, round(math.sqrt(area * ratio))) for ratio in (aspect, 1 / aspect))
    left, top = rng.integers([side - width + 1, side - height + 1]).tolist()
    crop = image.crop((left, top, left + width, top + height))
    return _maybe_flipped(crop.resize((size, size), Image.Resampling.BILINEAR), rng)


def mild_crop(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    """80 to 100 % of each side and no flip: safe where left and right differ in meaning."""
    width, height = rng.uniform(0.8, 1.0, 2) * image.size
    left, top = rng.uniform(0, (image.width - width, image.height - height))
    box = (left, top, left + width, top + height)
    return image.resize((size, size), Image.Resampling.BICUBIC, box)


def strong(image: Image.Image, size: int, rng: np.random.Generator) -> Image.Image:
    return color_jitter(random_affine(_with_margin(image, size), size, rng), rng)


FIXED_VIEWS: dict[str, View] = {"square": square, "center-crop": center_crop}
VIEWS: dict[str, View] = FIXED_VIEWS | {
    "center-crop-flip": center_crop_flip,
    "random-crop": random_crop,
    "random-resized-crop": random_resized_crop,
    "mild-crop": mild_crop,
    "strong": strong,
}
# The fixed view that goes with each augmentation.
UNAUGMENTED = {
    "center-crop-flip": "center-crop",
    "random-crop": "center-crop",
    "random-resized-crop": "center-crop",
    "mild-crop": "square",
    "strong": "square",
}
FROM_MARGIN = UNAUGMENTED.keys() - {"mild-crop"}  # the views that begin with the same resize


def load_pixels(paths: Sequence[ImagePath], size: int, view: str = "square") -> Array:
    """The files as a float32 batch in 0–255."""
    return PixelReader(size, view).read(paths, seed=(0,)).astype("float32")


class PixelReader:
    """Makes batches of bytes from files. The same `seed` gives the same augmentation.

    Args:
        memory: Bytes to spend on keeping images between passes. Only the views `FROM_MARGIN` do,
            for which what is kept is small, and changes no pixel.
    """

    def __init__(self, size: int, view: str, memory: int = 0) -> None:
        self.size, self.view = size, view
        bytes_each = 4 * round(size * CROP_MARGIN) ** 2
        self._room = memory // bytes_each if view in FROM_MARGIN else 0
        self._kept: dict[ImagePath, Image.Image] = {}

    def read(self, paths: Sequence[ImagePath], seed: Sequence[int], first_row: int = 0) -> Array:
        """`first_row` is where these files stand in a larger batch, whose augmentation they get."""
        pixels = np.empty((len(paths), self.size, self.size, 3), "uint8")

        def fill(row: int) -> None:
            rng = np.random.default_rng([*seed, first_row + row])
            pixels[row] = self._view(paths[row], lambda x: VIEWS[self.view](x, self.size, rng))

        is_decoded = all(path in self._kept for path in paths)
        in_threads(fill, range(len(paths)), AUGMENTING_THREADS if is_decoded else MAX_THREADS)
        return pixels

    def _view(self, path: ImagePath, view: Callable[[Image.Image], Image.Image]) -> Image.Image:
        if path not in self._kept:
            if len(self._kept) >= self._room:
                return with_image(path, view)
            self._kept[path] = with_image(path, lambda image: _with_margin(image, self.size).copy())
        return view(self._kept[path])


def _with_margin(image: Image.Image, size: int) -> Image.Image:
    side = round(size * CROP_MARGIN)
    if image.size == (side, side):
        return image
    return image.resize((side, side), Image.Resampling.BILINEAR)


def _maybe_flipped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else image
