"""Turns arrays, data sets and TFDS into image files, so that runs can stream them."""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_vda.common import Array
from keras_vda.data.domains import Domain, read_domain
from keras_vda.data.pairing import open_rows
from keras_vda.data.rows import ItemTable, Row, Stream, as_row, unstack
from keras_vda.data.tfds import TFDS_PREFIX, read_tfds
from keras_vda.errors import InputError
from keras_vda.files import write_atomically

CHANNEL_COUNTS = (1, 3, 4)


def open_domain(
    data: Any,
    name: str,
    cache: Path,
    root: str | None = None,
    class_names: Sequence[str] | None = None,
) -> Domain:
    """Any kind of domain as files.

    Args:
        data: A path, a `tfds:` address, or anything in memory that `vda.pair` takes.
        name: What to call data that has no path.
        cache: Where to put the files of data that has none.
        root: As in `read_domain`.
        class_names: The names of numbered labels; by default, the numbers themselves.
    """
    if isinstance(data, str) and data.startswith(TFDS_PREFIX):
        examples, order = read_tfds(data)
        return _stored(data, examples, cache, order)
    if isinstance(data, str | os.PathLike):
        return read_domain(data, root)
    class_names = class_names or getattr(data, "classes", None)  # torchvision's convention
    return _stored(name, _encoded(data, name, class_names), cache, class_names)


def _stored(
    name: str,
    examples: Iterable[tuple[bytes, str | None]],
    cache: Path,
    class_order: Sequence[str] | None,
) -> Domain:
    paths, labels = [], []
    for content, label in examples:
        digest = hashlib.sha256(content).hexdigest()
        path = cache / "images" / digest[:2] / digest
        if not path.exists():
            write_atomically(path, content, durable=False)
        paths.append(path)
        labels.append(label)
    if not paths:
        raise InputError(f"{name} has no images.")
    titles = [f"{name}#{i}" for i in range(len(paths))]
    return Domain(name, paths, labels, class_order=list(class_order or ()) or None, titles=titles)


def _encoded(
    data: Any, name: str, class_names: Sequence[str] | None
) -> Iterator[tuple[bytes, str | None]]:
    # The scale must be one for the whole domain, or a dark image would pass for one in 0–1.
    dtype, white = np.asarray(next(_rows(data), (0, None))[0]).dtype, 255.0
    if dtype == "uint16" and any(image.max() > white for image, _ in _rows(data)):
        white = 65535.0
    elif dtype.kind in "fb":
        extremes = np.array([(image.min(), image.max()) for image, _ in _rows(data)], "float64")
        if not (extremes.min() >= 0 and extremes.max() <= 255):
            raise InputError(
                f"The pixels of {name} run from {extremes.min():g} to {extremes.max():g}. Give "
                "them in 0–255 or 0–1, not normalised: the backbone does that itself."
            )
        white = 1.0 if extremes.max() <= 1 else 255.0
    for image, label in _rows(data):
        yield _png(image, white, name), None if label is None else _class_name(label, class_names)


def _rows(data: Any) -> Iterator[Row]:
    rows = open_rows(data, labelled=True)
    if isinstance(rows, Stream):
        if rows.is_endless:
            raise InputError("A run needs data that ends. Drop the data set's repeat().")
        image = np.asarray(next(iter(rows))[0])
        if image.ndim == 4:  # batches without labels
            rows.batched = True
        yield from rows
    elif isinstance(rows, ItemTable):
        yield from (as_row(data[i]) for i in range(len(rows)))
    else:
        for i in range(len(rows)):
            yield from unstack(rows.take(np.array([i]), (0,)))


def _png(image: Array, white: float, name: str) -> bytes:
    image = np.asarray(image)
    if image.ndim == 3 and image.shape[-1] not in CHANNEL_COUNTS:
        image = np.moveaxis(image, 0, -1)  # torch puts channels first
    if image.ndim != 2 and not (image.ndim == 3 and image.shape[-1] in CHANNEL_COUNTS):
        raise InputError(
            f"{name} must hold images of shape (height, width) or (height, width, channels), with "
            f"the first axis counting images; one has the shape {image.shape}."
        )
    if image.min() < 0 or image.max() > white:
        raise InputError(f"The pixels of {name} must lie in 0–255; one is {image.max()}.")
    pixels = np.rint(image * (255 / white)).astype("uint8")
    content = io.BytesIO()
    grey = pixels.ndim == 3 and pixels.shape[-1] == 1
    Image.fromarray(pixels[..., 0] if grey else pixels).save(content, "PNG", compress_level=1)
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
