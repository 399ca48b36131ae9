"""Reads image files as upright RGB, whatever a camera or an editor made of them."""

import hashlib
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from keras_vda.errors import InputError

# By content, not by extension. Leaving out the rest keeps Pillow from starting other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
READABLE_SUFFIXES = frozenset(
    suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS
)
RAW_SUFFIXES = frozenset({".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"})
FOREIGN_SUFFIXES = RAW_SUFFIXES | {".heic", ".heif", ".jxl", ".svg", ".psd", ".dcm", ".exr"}
MAX_PIXELS = 120_000_000
MAX_THREADS = 16
WHITE = (255, 255, 255, 255)

In = TypeVar("In")
Out = TypeVar("Out")

# Pillow warns from 89 megapixels up; `MAX_PIXELS` is the limit that counts here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.reason = reason


def read_image(path: Path) -> Image.Image:
    """The file's first frame."""
    too_large = f"it has more than {MAX_PIXELS // 10**6} megapixels; shrink it"
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.format == "TIFF" and path.suffix.lower() in RAW_SUFFIXES:
                raise UnidentifiedImageError  # its first frame is only a thumbnail
            if image.width * image.height <= MAX_PIXELS:
                return to_rgb(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        pass
    except UnidentifiedImageError:
        if path.suffix.lower() in FOREIGN_SUFFIXES:
            reason = f"{path.suffix[1:].upper()} is not supported; convert it to JPEG or PNG"
        else:
            reason = "it is damaged or not an image"
        raise UnreadableImageError(path, reason) from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data
        reason = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise UnreadableImageError(path, reason) from error
    raise UnreadableImageError(path, too_large)


def to_rgb(image: Image.Image) -> Image.Image:
    """Deep pixels are scaled to 8 bits, and transparent ones laid on white."""
    if image.mode.startswith("I") or image.mode == "F":
        values = np.nan_to_num(np.asarray(image, "float32"))
        if image.mode == "F":
            white = 1.0 if values.max() <= 1 else max(255.0, values.max())
        else:
            white = max(65535.0, values.max())
        image = Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, WHITE), image.convert("RGBA"))
    return image.convert("RGB")


def pixel_digest(image: Image.Image) -> bytes:
    """Equal for equal pictures, whatever their names and file formats."""
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.digest()


def in_threads(function: Callable[[In], Out], items: Iterable[In]) -> list[Out]:
    """`map` on all cores: decoding, resizing and hashing release the interpreter lock."""
    items = list(items)
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    size = max(1, math.ceil(len(items) / threads))
    shares = [items[first : first + size] for first in range(0, len(items), size)]
    with ThreadPoolExecutor(threads) as pool:
        done = pool.map(lambda share: [function(item) for item in share], shares)
        return [result for share in done for result in share]


def one_ahead(function: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
    """`map` that works on the next item while its caller uses this one."""
    with ThreadPoolExecutor(1) as pool:
        futures = (pool.submit(function, item) for item in items)
        current = next(futures, None)
        while current:
            following = next(futures, None)
            yield current.result()
            current = following
