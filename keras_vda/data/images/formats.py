"""Tells an image file's format by its content, whatever its name."""

import re
from pathlib import Path

from PIL import Image

from keras_vda.errors import InputError

SIGNATURE_BYTES = 256
# The first that matches counts: a DICOM file may begin like a TIFF, and an AVIF like a HEIC.
SIGNATURES = {
    "DICOM": rb".{128}DICM",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "WEBP": rb"RIFF.{4}WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "PPM": rb"P[1-6f]\s+[\d#]",
    "JPEG2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "AVIF": rb".{4}ftyp(.{4}){0,6}avi[fs]",
    "HEIC": rb".{4}ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "PSD": rb"8BPS",
    "EXR": rb"\x76\x2f\x31\x01",
    "FITS": rb"SIMPLE  =",
    "SVG": rb"\s*(<\?xml.*)?<svg",
}
# Leaving out Pillow's other formats keeps it from starting other programs.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
READABLE_FORMATS = (*PILLOW_FORMATS, "HEIC", "DICOM")

READABLE_SUFFIXES = frozenset(
    {suffix for suffix, name in Image.registered_extensions().items() if name in PILLOW_FORMATS}
    | {".heic", ".heif", ".hif", ".dcm", ".dicom", ".ima"}
)
# Most of these are TIFF files whose first page is only a thumbnail.
RAW_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"}
)
FOREIGN_SUFFIXES = RAW_SUFFIXES | {".jxl", ".svg", ".psd", ".exr", ".fits", ".nii", ".czi", ".nd2"}
IMAGE_SUFFIXES = READABLE_SUFFIXES | FOREIGN_SUFFIXES


class UnreadableImageError(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.reason = reason


def format_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
    return next((k for k, pattern in SIGNATURES.items() if re.match(pattern, start, re.S)), None)


def readable_format(path: Path) -> str:
    """The file's format, if it is one that can be read."""
    name, suffix = format_of(path), path.suffix.lower()
    if name in (None, "TIFF") and suffix in FOREIGN_SUFFIXES:
        name = suffix[1:].upper()
    if name is None and suffix in (".dcm", ".dicom") and path.stat().st_size:
        name = "DICOM without its file header"
    if name is None:
        reason = "its content is not that of an image" if path.stat().st_size else "it is empty"
        raise UnreadableImageError(path, reason)
    if name not in READABLE_FORMATS:
        raise UnreadableImageError(path, f"{name} is not supported; convert it to PNG or TIFF")
    return name


def looks_like_image(path: Path) -> bool:
    """By its name or its content. What looks like one and cannot be read is worth a warning."""
    if path.exists() and not path.is_file():  # reading a pipe would never return
        return False
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    try:
        return format_of(path) is not None
    except OSError:
        return False
