"""Domains by name: Office-31's, parts of them, generated shifts of those, and digits."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

from keras_vda.data.digits import handwritten_digits, printed_digits
from keras_vda.data.images import read_image
from keras_vda.data.threads import in_threads

SIZE = 224
DIGITS = 1200  # of each kind
Rows = list[tuple[Path, str]]  # a file and its class


def _noisy(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    noise = np.random.default_rng(int(pixels.sum())).normal(0, 70, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype("uint8"))


def _sketched(image: Image.Image) -> Image.Image:
    grey = image.convert("L")
    lines = ImageChops.subtract(grey.filter(ImageFilter.BoxBlur(3)), grey)
    return lines.point(lambda depth: 0 if depth > 6 else 255)


def _cartoon(image: Image.Image) -> Image.Image:
    flat = ImageOps.posterize(image.filter(ImageFilter.MedianFilter(7)), 2)
    return ImageChops.multiply(flat, _sketched(image).convert("RGB"))


def _at_night(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    photons = np.random.default_rng(int(pixels.sum())).poisson(pixels / 255 * (3, 5, 3))
    return Image.fromarray((photons * 12).clip(0, 255).astype("uint8"))


def _rippled(image: Image.Image) -> Image.Image:
    rows, columns = np.indices((SIZE, SIZE))
    down, across = (np.rint(6 * np.sin(each / 6)).astype(int) for each in (columns, rows))
    return Image.fromarray(np.asarray(image)[(rows + down) % SIZE, (columns + across) % SIZE])


def _fenced(image: Image.Image) -> Image.Image:
    rows, columns = np.indices((SIZE, SIZE, 1))[:2]
    wire = ((rows + columns) % 40 < 8) | ((rows - columns) % 40 < 8)
    return Image.fromarray(np.where(wire, 60, np.asarray(image)))


def _shuffled(image: Image.Image) -> Image.Image:
    side = SIZE // 4
    tiles = np.asarray(image).reshape(4, side, 4, side, 3)
    return Image.fromarray(tiles[[2, 0, 3, 1]][:, :, [1, 3, 0, 2]].reshape(SIZE, SIZE, 3))


def _shaken(image: Image.Image) -> Image.Image:
    exposures = [np.roll(np.asarray(image), (step // 2, step), (0, 1)) for step in range(-14, 15)]
    return Image.fromarray(np.mean(exposures, axis=0).astype("uint8"))


def _painted(image: Image.Image) -> Image.Image:
    return image.quantize(6).filter(ImageFilter.ModeFilter(9)).convert("RGB")


def _on_clouds(image: Image.Image) -> Image.Image:
    rng = np.random.default_rng(int(np.asarray(image).sum()))
    clouds = Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype="uint8"))
    return ImageChops.difference(image, clouds.resize(image.size, Image.Resampling.BICUBIC))


def _scattered(image: Image.Image) -> Image.Image:
    rng = np.random.default_rng(int(np.asarray(image).sum()))
    small = ImageOps.expand(image.resize((140, 140)), 42)
    right, down = rng.integers(-40, 41, 2).tolist()
    return small.rotate(rng.uniform(-25, 25), Image.Resampling.BILINEAR, translate=(right, down))


SHIFTS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(6)),
    "edges": lambda image: image.convert("L").filter(ImageFilter.FIND_EDGES),
    "cast": lambda image: ImageOps.colorize(image.convert("L"), "darkgreen", "magenta"),
    "noise": _noisy,
    "sketch": _sketched,
    "mosaic": lambda image: image.resize((28, 28)).resize(image.size, Image.Resampling.NEAREST),
    "negative": lambda image: ImageOps.invert(image).rotate(135, Image.Resampling.BILINEAR),
    "cartoon": _cartoon,
    "night": _at_night,
    "ripple": _rippled,
    "fence": _fenced,
    "jigsaw": _shuffled,
    "dither": lambda image: image.resize((112, 112)).convert("1").resize(image.size),
    "emboss": lambda image: image.convert("L").filter(ImageFilter.EMBOSS),
    "distant": lambda image: ImageOps.expand(image.resize((48, 48)), 88, "olive"),
    "shake": _shaken,
    "paint": _painted,
    "glare": lambda image: image.point(lambda level: min(255, 60 + 2 * level)),
    "clouds": _on_clouds,
    "scatter": _scattered,
}


@cache
def domain(name: str, data_dir: Path, folder: Path) -> Rows:
    """`webcam+blur` is a shift of `webcam`. `amazon1` and `amazon2` split Amazon two to one.

    Args:
        folder: Where generated images are kept.
    """
    base, _, shift = name.partition("+")
    if shift:
        rows = domain(base, data_dir, folder)
        return _written(
            folder / name,
            [label for _, label in rows],
            lambda row: SHIFTS[shift](read_image(rows[row][0]).resize((SIZE, SIZE))),
        )
    if name[-1] in "12":
        whole = domain(name[:-1], data_dir, folder)
        return [row for i, row in enumerate(whole) if (i % 3 == 0) == (name[-1] == "2")]
    if (data_dir / "office31" / name).is_dir():
        files = sorted((data_dir / "office31" / name).glob("images/*/*.jpg"))
        return [(file, file.parent.name) for file in files]
    if name in ("printed", "handwritten"):
        images, labels = printed_digits(DIGITS) if name == "printed" else handwritten_digits()
        images = (255 * images[..., 0]).clip(0, 255).astype("uint8")
    else:
        with np.load(data_dir / "digits" / f"{name}.npz") as saved:
            images, labels = saved["x"], saved["y"]
    names = [str(label) for label in labels[:DIGITS]]
    return _written(folder / name, names, lambda row: Image.fromarray(images[row]))


def _written(folder: Path, labels: list[str], draw: Callable[[int], Image.Image]) -> Rows:
    rows = [(folder / f"{row}.png", label) for row, label in enumerate(labels)]
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        in_threads(lambda row: draw(row).save(rows[row][0], compress_level=1), range(len(rows)))
        (folder / "complete").touch()
    return rows
