"""The demo's two domains: printed digits, rendered here, and real handwritten ones."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

from keras_vda.common import Array

SIZE = 16
FONT_PATTERNS = ("DejaVuS*", "STIXGeneral*", "cmr10*", "cmss10*", "cmtt10*", "cmb10*")


def printed_digits(count: int = 2000, seed: int = 0) -> tuple[Array, Array]:
    """Digits in matplotlib's fonts with random stroke, tilt and width, in 0–1, and their labels."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    files = sorted(file for pattern in FONT_PATTERNS for file in folder.glob(f"{pattern}.ttf"))
    fonts = [ImageFont.truetype(file, 40) for file in files if "Display" not in file.name]
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 10
    images = [_render(str(label), fonts[rng.integers(len(fonts))], rng) for label in labels]
    return np.stack(images)[..., None].astype("float32") / 255, labels


def handwritten_digits() -> tuple[Array, Array]:
    """The 1,797 digits of Alpaydin and Kaynak (UCI) that scikit-learn ships, scaled likewise."""
    digits = load_digits()
    small = [Image.fromarray(image.astype("float32") / 16) for image in digits.images]
    images = [np.asarray(i.resize((SIZE, SIZE), Image.Resampling.BILINEAR)) for i in small]
    return np.stack(images)[..., None], digits.target


def _render(digit: str, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> Array:
    canvas = Image.new("L", (80, 80))
    stroke = int(rng.integers(3))
    ImageDraw.Draw(canvas).text((40, 40), digit, 255, font, anchor="mm", stroke_width=stroke)
    canvas = canvas.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR)
    width = int(rng.integers(10, 14))
    glyph = canvas.crop(canvas.getbbox()).resize((width, SIZE), Image.Resampling.BILINEAR)
    frame = Image.new("L", (SIZE, SIZE))
    frame.paste(glyph, ((SIZE - width) // 2, 0))
    return np.asarray(frame)
