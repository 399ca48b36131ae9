"""Opens each format with the library that reads all of its pixels. Pillow alone drops deep ones."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from keras_vda.common import Array
from keras_vda.data.images.colors import orientation
from keras_vda.data.images.formats import UnreadableImageError
from keras_vda.data.images.scales import NO_DATA, Scale, sample_type
from keras_vda.extras import from_extra

HEADER_BYTES = 2**12
DEEP_HEADERS = {
    "PNG": rb".{24}\x10",
    "JPEG2000": rb".*?\xff\x4f\xff\x51.{38}[\x08-\x0f]",
    "PPM": rb"P6(\s|#[^\n]*\n)+\d+\s+\d+\s+65535\s",
}
GDAL_NODATA = 42113  # a TIFF tag

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs what it then raises


class Samples(NamedTuple):
    """A picture's values as the file holds them."""

    values: Array  # (height, width), or with three bands
    alpha: Array | None = None
    white_is_zero: bool = False
    orientation: int = 1
    profile: bytes | None = None

    def on(self, scale: Scale) -> Image.Image:
        levels = scale.to_bytes(self.values)
        image = Image.fromarray(255 - levels if self.white_is_zero else levels)
        if self.alpha is not None and self.alpha.any():
            image.putalpha(Image.fromarray(Scale(0, self.alpha.max()).to_bytes(self.alpha)))
        image.info["icc_profile"] = self.profile
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        return image


class Frame(NamedTuple):
    """A file's first picture, known by its header until it is loaded."""

    pixels: int
    load: Callable[[], Image.Image | Samples]
    sample_type: str | None = None  # if it loads as `Samples`, which need a scale
    pages: int = 1


def open_frame(path: Path, format_name: str) -> AbstractContextManager[Frame]:
    if format_name == "DICOM":
        return _dicom(path)
    return _tiff(path) if format_name == "TIFF" else _pillow(path, format_name)


def with_bands(values: Array, **rest: Any) -> Samples:
    """From grey or RGB values, each with or without alpha."""
    if values.ndim == 2:
        return Samples(values, **rest)
    bands = values.shape[-1]
    alpha = values[..., -1] if bands in (2, 4) else None
    return Samples(values[..., :3] if bands > 2 else values[..., 0], alpha, **rest)


@contextmanager
def _pillow(path: Path, format_name: str) -> Iterator[Frame]:
    is_heic = format_name == "HEIC"  # its reader is not registered, which would change `Image.open`
    reader = (
        from_extra("pillow_heif").HeifImageFile
        if is_heic
        else partial(Image.open, formats=[format_name])
    )
    with reader(path) as image:
        # A camera's further frames are previews and depth maps.
        pages = 1 if format_name in ("JPEG", "HEIC", "TIFF") else getattr(image, "n_frames", 1)
        frame = Frame(image.width * image.height, lambda: image, pages=pages)

        def samples(values: Array) -> Samples:
            profile = image.info.get("icc_profile")
            return with_bands(values, orientation=orientation(image), profile=profile)

        if decode := _deep_decoder(path, format_name, image):
            yield frame._replace(
                load=lambda: samples(decode(path.read_bytes())), sample_type="uint16"
            )
        elif image.mode[0] in "IF":
            kind = "float" if image.mode == "F" else "uint16"
            yield frame._replace(load=lambda: samples(np.asarray(image)), sample_type=kind)
        else:
            yield frame


def _deep_decoder(path: Path, name: str, image: Image.Image) -> Callable[[bytes], Array] | None:
    """For a file of which Pillow would keep only 8 bits."""
    if name not in DEEP_HEADERS or image.mode[0] in "IF":
        return None
    with path.open("rb") as file:
        if not re.match(DEEP_HEADERS[name], file.read(HEADER_BYTES), re.DOTALL):
            return None
    if name == "PPM":
        shape = (image.height, image.width, 3)
        return lambda data: np.frombuffer(data[-2 * math.prod(shape) :], ">u2").reshape(shape)
    imagecodecs = from_extra("imagecodecs")
    return imagecodecs.png_decode if name == "PNG" else imagecodecs.jpeg2k_decode


@contextmanager
def _tiff(path: Path) -> Iterator[Frame]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page, pages = _first_picture(file)
        kinds = tifffile.PHOTOMETRIC
        is_grey = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE)
        has_alpha = any(page.extrasamples[-1:])
        bands, is_deep = page.samplesperpixel - has_alpha, page.dtype not in ("uint8", "bool")
        is_plain = page.photometric == kinds.RGB or (is_grey and bands in (1, 3))
        beyond_pillow = is_deep or page.index or page.compression == tifffile.COMPRESSION.WEBP
        if not (is_plain and (beyond_pillow or (is_grey and bands == 3))) and _pillow_opens(path):
            with _pillow(path, "TIFF") as frame:
                yield frame._replace(pages=pages)
            return
        if not is_plain:
            what = f"{bands} bands" if is_grey else f"{page.bitspersample}-bit colours of this kind"
            reason = f"a TIFF with {what} is not supported; save it as grey or RGB"
            raise UnreadableImageError(path, reason)
        if page.dtype is None or page.dtype.kind == "c":
            raise UnreadableImageError(path, "its type of number is not supported")

        if page.compression != tifffile.COMPRESSION.NONE:
            from_extra("imagecodecs")

        def load() -> Image.Image | Samples:
            # The axes are: separate bands, depth, height, width, interleaved bands.
            planes = page.asarray(squeeze=False)[:, 0]
            values = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
            alpha = values[..., -1] if has_alpha else None
            values = values[..., 0] if bands == 1 else values[..., :3]
            if is_deep and GDAL_NODATA in page.tags:
                values = _without(values, float(page.tags[GDAL_NODATA].value))
            turn, profile = page.tags.valueof("Orientation", 1), page.iccprofile
            found = Samples(values, alpha, page.photometric == kinds.MINISWHITE, turn, profile)
            return found if is_deep else found.on(Scale(0, 2**page.bitspersample - 1))

        pixels = page.imagewidth * page.imagelength * page.imagedepth
        yield Frame(pixels, load, sample_type(page.dtype) if is_deep else None, pages)


def _first_picture(file: Any) -> tuple[Any, int]:
    """A TIFF's first page that is no thumbnail or mask, and how many like it there are."""
    pictures = []
    with suppress(Exception):  # a broken page spoils none before it
        for page in file.pages:
            if not (page.is_reduced or page.is_mask):
                pictures.append(page)
    first = pictures[0] if pictures else file.pages.first
    # ImageJ's large stacks have one page, and say how many images follow it.
    stated = (file.imagej_metadata or {}).get("images", 1)
    return first, max(stated, first.imagedepth, sum(p.shape == first.shape for p in pictures))


def _without(values: Array, *marks: float | None) -> Array:
    """With NaN for the values that mark no measurement."""
    absent = np.isin(values, [mark for mark in marks if mark is not None])
    return np.where(absent, np.float32("nan"), values) if absent.any() else values


def _pillow_opens(path: Path) -> bool:
    try:
        Image.open(path, formats=["TIFF"]).close()
    except UnidentifiedImageError:
        return False
    return True


@contextmanager
def _dicom(path: Path) -> Iterator[Frame]:
    pydicom = from_extra("pydicom")
    pixels = pydicom.pixels
    header = pydicom.dcmread(path, stop_before_pixels=True)
    if "Rows" not in header:
        raise UnreadableImageError(path, "this DICOM file holds no image")
    colors = header.get("PhotometricInterpretation", "")
    window, is_palette = _window(header), colors == "PALETTE COLOR"
    own_scale = window if colors.startswith("MONOCHROME") else None
    if not own_scale and header.BitsAllocated <= 8 and not header.get("ModalityLUTSequence"):
        own_scale = Scale(0, 2**header.BitsStored - 1)

    def load() -> Image.Image | Samples:
        try:
            values = pixels.pixel_array(pydicom.dcmread(path), index=0)
        except (NotImplementedError, RuntimeError) as error:
            compression = header.file_meta.TransferSyntaxUID.name
            reason = f"no installed decoder can read this DICOM file ({compression})"
            raise UnreadableImageError(path, reason) from error
        if is_palette:
            values = pixels.apply_color_lut(values, header)
            return with_bands(values).on(Scale(0, 255 if values.max() <= 255 else 65535))
        if not own_scale:
            values = _without(values, header.get("PixelPaddingValue"), *NO_DATA)
        if window or not own_scale:
            values = pixels.apply_modality_lut(values, header)
        if not own_scale and header.get("VOILUTSequence"):
            values = pixels.apply_voi(np.nan_to_num(values).astype("int32"), header)
        found = Samples(values, white_is_zero=colors == "MONOCHROME1")
        return found.on(own_scale) if own_scale else found

    kind = None if own_scale or is_palette else "dicom"
    yield Frame(header.Rows * header.Columns, load, kind, int(header.get("NumberOfFrames") or 1))


def _window(header: Any) -> Scale | None:
    """The first of the windows in which a DICOM file asks to be seen."""
    stated = [header.get(key) for key in ("WindowCenter", "WindowWidth")]
    if None in stated:
        return None
    center, width = (float(np.ravel(each)[0]) for each in stated)
    return Scale(center - width / 2, center + width / 2 - (width > 1)) if width > 0 else None
