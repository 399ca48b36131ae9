"""Turns arrays, data sets, archives and TFDS into image files, so that runs can stream them."""

import hashlib
import io
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_vda.common import Array
from keras_vda.data.feeding.opening import has_weights, open_rows
from keras_vda.data.feeding.ordering import Names, own_classes
from keras_vda.data.feeding.rows import Row, Stream, rows_at
from keras_vda.data.images.scales import sample_type
from keras_vda.data.labels.domains import Domain, read_domain
from keras_vda.data.labels.finding import archive_of
from keras_vda.data.labels.manifests import NO_HINTS, Hints
from keras_vda.data.tfds import TFDS_PREFIX, read_tfds
from keras_vda.errors import NOT_IMAGES, InputError
from keras_vda.files import write_atomically

CHANNEL_COUNTS = (1, 3, 4)
OVERSHOOT = 0.2  # of the range, as bicubic resizing leaves it
NORMALISED_REACH = 5  # standard deviations


def open_domain(
    data: Any,
    name: str,
    cache: Path,
    hints: Hints = NO_HINTS,
    class_names: Sequence[str] | None = None,
    deep_types: Collection[str] = (),
) -> Domain:
    """Any kind of domain as files.

    Args:
        data: A path, a `tfds:` address, a file's content, or anything that `vda.pair` takes.
        name: What to call data that has no path.
        cache: Where to put the files of data that has none.
        class_names: What numbered labels stand for, unless the data set says so itself. By
            default, the numbers are the names.
        deep_types: Arrays of these `sample_type`s need a scale even if their values are small.
    """
    if isinstance(data, str) and data.startswith(TFDS_PREFIX):
        examples, order = read_tfds(data)
        return _stored(data, examples, cache, order)
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        is_zip = path.suffix.lower() == ".zip" and path.is_file()
        return _unpacked(path, cache) if is_zip else _with_members(read_domain(data, hints), cache)
    if isinstance(data, bytes | bytearray | memoryview | io.IOBase):
        content = data.read() if isinstance(data, io.IOBase) else bytes(data)
        return _stored(name, [(content, None)], cache, None)
    if has_weights(open_rows(data, labelled=True, names=Names())):
        raise InputError(
            f"{name} has sample weights, which a run cannot use. Leave them out, or train with "
            "`vda.pair` and `fit`, which can."
        )
    class_names = own_classes(data) or class_names
    return _stored(name, _encoded(data, name, class_names, deep_types), cache, class_names)


def _stored(
    name: str,
    examples: Iterable[tuple[bytes, str | None]],
    cache: Path,
    class_order: Sequence[str] | None,
) -> Domain:
    paths, labels = [], []
    for content, label in examples:
        paths.append(_store(content, cache))
        labels.append(label)
    if not paths:
        raise InputError(f"{name} has no images.")
    titles = [f"{name}#{i}" for i in range(len(paths))]
    return Domain(name, paths, labels, class_order=list(class_order or ()) or None, titles=titles)


def _store(content: bytes, cache: Path, suffix: str = "") -> Path:
    digest = hashlib.sha256(content).hexdigest()
    path = cache / "images" / digest[:2] / (digest + suffix)
    if not path.exists() or path.read_bytes() != content:
        write_atomically(path, content, durable=False)
    return path


def _unpacked(archive: Path, cache: Path) -> Domain:
    """A zipped folder, as the folder would be read."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        try:
            with zipfile.ZipFile(archive, metadata_encoding="utf-8") as file:
                if sum(each.file_size for each in file.infolist()) > shutil.disk_usage(cache).free:
                    raise InputError(f"There is no room in {cache} to unpack {archive}.")
                for each in file.infolist():
                    each.filename = each.filename.replace("\\", "/")  # as PowerShell writes them
                    file.extract(each, scratch)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, UnicodeError) as error:
            raise InputError(
                f"Cannot read {archive}: {error!s:.100}. Unpack it yourself, and give the folder."
            ) from error

        def in_archive(text: object) -> str:
            return str(text).replace(scratch, str(archive))

        try:
            domain = read_domain(scratch)
        except InputError as error:
            raise InputError(in_archive(error)) from None
        if len(tops := {path.relative_to(scratch).parts[0] for path in domain.paths}) == 1:
            domain = read_domain(Path(scratch, *tops))  # the folder that was zipped
        return replace(
            domain,
            name=str(archive),
            paths=[_store(path.read_bytes(), cache, path.suffix) for path in domain.paths],
            titles=list(map(in_archive, domain.paths)),
            remarks=list(map(in_archive, domain.remarks)),
        )


def _with_members(domain: Domain, cache: Path) -> Domain:
    """With the files that it names inside zip files."""
    unpacked: dict[str, Path] = {}
    for archive in set(filter(None, map(archive_of, domain.paths))):
        whole = _unpacked(archive, cache)
        unpacked |= dict(zip(whole.image_names, whole.paths, strict=True))
    paths = [unpacked.get(str(path), path) for path in domain.paths] if unpacked else []
    return replace(domain, paths=paths, titles=domain.image_names) if paths else domain


def _encoded(
    data: Any, name: str, class_names: Sequence[str] | None, deep_types: Collection[str]
) -> Iterator[tuple[bytes, str | None]]:
    dtype = np.asarray(next(_rows(data), (0, None))[0]).dtype
    are_files = dtype.kind in "OS"
    white = 255.0 if are_files or dtype == "uint8" else _white(data, name, dtype, deep_types)
    for image, label in _rows(data):
        content = np.asarray(image).item() if are_files else _file_of(image, white, name)
        if not isinstance(content, bytes):
            raise InputError(f"{name} must hold images of one size; one is {content!r:.80}.")
        yield content, None if label is None else _class_name(label, class_names)


def _white(data: Any, name: str, dtype: Any, deep_types: Collection[str]) -> float | None:
    """255 or 1 for all the images, or a dark one would pass for one in 0–1. None if deep."""
    if dtype.kind not in "iufb":
        raise InputError(
            f"{name} must hold pixels. Give paths as a list, not in an array. {NOT_IMAGES}"
        )
    if sample_type(dtype) in deep_types:
        return None
    extremes = np.array(
        [(image.min(), image.max()) for image, _ in _rows(data)] or [(0, 0)], "float64"
    )
    low, high = extremes.min(), extremes.max()
    slack = OVERSHOOT if dtype.kind == "f" else 0
    if dtype.kind in "fb" and -slack <= low and high <= 1 + slack:
        return 1.0
    if dtype.kind == "f" and -NORMALISED_REACH < low < 0 and high < NORMALISED_REACH:
        raise InputError(
            f"The pixels of {name} run from {low:g} to {high:g}. Give them in 0–255 or 0–1, not "
            "normalised: the backbone does that itself."
        )
    are_small = dtype.kind == "f" and high < NORMALISED_REACH
    fit_bytes = -255 * slack <= low <= 255 and high <= 255 * (1 + slack)
    return 255.0 if fit_bytes and not are_small else None


def _rows(data: Any) -> Iterator[Row]:
    rows = open_rows(data, labelled=True)
    if isinstance(rows, Stream):
        if rows.is_endless:
            raise InputError("A run needs data that ends. Drop the data set's repeat().")
        image = np.asarray(next(iter(rows))[0])
        if image.ndim == 4:  # batches without labels
            rows.batched = True
        yield from rows
    else:
        yield from rows_at(rows, range(len(rows)))


def _file_of(image: Array, white: float | None, name: str) -> bytes:
    image = np.asarray(image)
    if image.ndim == 3 and image.shape[-1] not in CHANNEL_COUNTS:
        image = np.moveaxis(image, 0, -1)  # torch puts channels first
    if image.ndim != 2 and not (image.ndim == 3 and image.shape[-1] in CHANNEL_COUNTS):
        raise InputError(
            f"{name} must hold images of shape (height, width) or (height, width, channels), with "
            f"the first axis counting images; one has the shape {image.shape}. {NOT_IMAGES}"
        )
    image, content = image[..., 0] if image.shape[2:] == (1,) else image, io.BytesIO()
    if white is None:
        import tifffile

        tifffile.imwrite(content, image, photometric="rgb" if image.ndim == 3 else "minisblack")
    else:
        pixels = np.rint(image * (255 / white)).clip(0, 255).astype("uint8")
        Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()


def _class_name(label: Any, class_names: Sequence[str] | None) -> str | None:
    label = np.asarray(label)
    value = int(label.argmax()) if label.size > 1 else label.item()
    if isinstance(value, bytes | str):
        return value.decode() if isinstance(value, bytes) else value
    if value < 0:
        return None
    if value != int(value) or (class_names and value >= len(class_names)):
        raise InputError(f"The label {value} is not the index of a class.")
    return class_names[int(value)] if class_names else str(int(value))
