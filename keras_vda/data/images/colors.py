"""Turns an 8-bit picture into the upright sRGB one that its owner sees."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
SRGB_TOLERANCE = 4  # levels; the many sRGB profiles in use differ by this much
NEARLY_WHITE = 224
HARDLY_ANY = 0.01


def to_rgb(image: Image.Image) -> Image.Image:
    """It is `image` itself if nothing needs to change."""
    image.load()
    turn, profile = TURNS.get(orientation(image)), image.info.get("icc_profile")
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("L", "LA") else "RGBA")
        alpha, image = image.getchannel("A"), image.convert(image.mode[:-1])
    if image.mode not in PROFILE_MODES.values():
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha and alpha.getextrema() != (255, 255):
        image = _on_background(image, alpha)
    return image if turn is None else image.transpose(turn)


def orientation(image: Image.Image) -> int:
    with suppress(Exception):  # broken metadata, which raises many kinds, spoils no pixel
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _on_background(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """On white, or on black if it would vanish on white."""
    visible = alpha.point(lambda level: 255 * (level >= 128))
    counts = np.reshape(image.histogram(visible), (3, 256))
    vanishes = counts[:, :NEARLY_WHITE].sum() < HARDLY_ANY * counts[0].sum()
    background = Image.new("RGBA", image.size, "black" if vanishes else "white")
    background.alpha_composite(Image.merge("RGBA", (*image.split(), alpha)))
    return background.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB already, or of no use for an image of this mode."""
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if PROFILE_MODES.get(own.profile.xcolor_space) != mode:
            return None
        srgb, for_threads = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
        transform = ImageCms.buildTransform(own, srgb, mode, "RGB", flags=for_threads)
    except (OSError, ImageCms.PyCMSError):
        return None
    grid = np.stack(np.meshgrid(*[np.arange(0, 256, 51, dtype="uint8")] * 3), axis=-1).reshape(
        1, -1, 3
    )
    probe = Image.fromarray(grid).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > SRGB_TOLERANCE else None
