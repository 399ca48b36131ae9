"""Reads new images as a run read its own, and puts them through its model."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_vda.common import Array
from keras_vda.data.cache.features import predict_padded
from keras_vda.data.feeding.arrays import to_array
from keras_vda.data.images.colors import to_rgb
from keras_vda.data.images.formats import UnreadableImageError
from keras_vda.data.images.reading import ImagePath, with_image
from keras_vda.data.images.views import FIXED_VIEWS
from keras_vda.data.labels.domains import Domain, Remarks, check_columns
from keras_vda.data.labels.manifests import Hints
from keras_vda.data.storing import CHANNEL_COUNTS, open_domain
from keras_vda.errors import InputError, abridged, check_count, check_number
from keras_vda.hardware import images_at_once
from keras_vda.reporting.batch import FEWEST_IMAGES
from keras_vda.runs.checking import Check
from keras_vda.runs.directory import PREDICTION_COLUMNS
from keras_vda.runs.scaling import deep_types, new_scales, scaled_like
from keras_vda.runs.stored import StoredRun
from keras_vda.runs.thresholds import Rules, decided, rules_in
from keras_vda.threads import in_threads
from keras_vda.training.progress import Progress
from keras_vda_launcher.fields import as_list


class Prediction(NamedTuple):
    path: str
    label: str | None  # None below `min_confidence`
    confidence: float
    top: list[tuple[str, float]]  # the `top_k` likeliest classes, with their probabilities


def stream_predictions(
    run: StoredRun,
    images: Any,
    top_k: int,
    min_confidence: float,
    threshold: Rules,
    hints: Hints,
    strict: bool,
    progress: Progress,
    check: Check,
) -> Iterator[Prediction]:
    check_count("top_k", top_k)
    check_number("min_confidence", min_confidence, high=1.0)
    rules = rules_in(threshold, run.class_names, "--threshold")
    with opened(run, images, hints, class_names=None) as domains:
        names = [name for domain in domains for name in domain.image_names]
        for remark in (remark for domain in domains for remark in domain.remarks):
            progress.warn(remark)
        for row, shares in probabilities(run, domains, strict, progress, check):
            order = np.argsort(-shares, kind="stable")
            if rules:
                first = decided(shares[None], rules).argmax()
                order = np.r_[first, order[order != first]]
            top = [(run.class_names[i], float(shares[i])) for i in order[:top_k]]
            label, confidence = top[0]
            yield Prediction(
                names[row], label if confidence >= min_confidence else None, confidence, top
            )


def as_table(
    predictions: Iterable[Prediction], top_k: int, classes: Sequence[str] = ()
) -> Iterator[list[Any]]:
    """A header, then a row for each. Their `top` must hold `classes`, which each get a column."""
    for number, (path, label, confidence, top) in enumerate(predictions):
        if number == 0:
            ranks = range(2, len(top[:top_k]) + 1)
            more = [f"{name}_{rank}" for rank in ranks for name in ("label", "confidence")]
            yield [*PREDICTION_COLUMNS, *more, *(f"probability_{name}" for name in classes)]
        runners_up = [cell for name, share in top[1:top_k] for cell in (name, round(share, 6))]
        each = (float(f"{share:.7g}") for share in map(dict(top).get, classes))
        yield [path, label, round(confidence, 6), *runners_up, *each]


@contextmanager
def opened(
    run: StoredRun, images: Any, hints: Hints, class_names: list[str] | None
) -> Iterator[list[Domain]]:
    """`images` as domains on the run's pixel scales. Their files last as long as the block."""
    given = [_as_domain(each) for each in as_list(images)]
    if not given:
        raise InputError("There are no images to classify.")
    asked, hints = (
        hints,
        Hints(
            hints.root,
            hints.path_column or run.config["path_column"],
            hints.label_column or run.config["label_column"],
            run.config["target"],
        ),
    )
    with tempfile.TemporaryDirectory() as scratch:
        names = ["images"] if len(given) == 1 else [f"images{i}" for i in range(len(given))]
        cache, deep, domains = Path(scratch), deep_types(run.config), []
        for data, name in zip(given, names, strict=True):
            own = hints
            if _is_frame(data):  # it is read as the manifest that it would be saved as
                data.to_csv(manifest := cache / f"{name}.csv", index=False)
                data, own = manifest, hints._replace(root=hints.root or str(Path.cwd()))
            domains.append(open_domain(data, name, cache, own, class_names, deep))
        check_columns(asked, domains)
        yield scaled_like(run.config, domains)


def probabilities(
    run: StoredRun,
    domains: list[Domain],
    strict: bool,
    progress: Progress,
    check: Check | None = None,
) -> Iterator[tuple[int, Array]]:
    """Each readable image's row among `domains`, and its probabilities."""
    count, read = sum(map(len, domains)), 0
    # A few images do not pay for a whole batch. Powers of two keep the shapes to compile few.
    size = min(images_at_once(), 1 << (count - 1).bit_length())
    is_judged = check and check.usual and count >= FEWEST_IMAGES
    for rows, pixels in _batches(run, domains, size, strict, progress):
        if is_judged:
            outputs, features = predict_padded(run.model_with_features, pixels, size)
        else:
            outputs = features = predict_padded(run.model, pixels, size)
        if check:
            check.add(rows, count, pixels, outputs, features)
        yield from zip(rows, outputs, strict=True)
        read += len(rows)
    if check:
        check.skipped = count - read + sum(len(domain.skipped) for domain in domains)


def _batches(
    run: StoredRun, domains: list[Domain], count: int, strict: bool, progress: Progress
) -> Iterator[tuple[list[int], Array]]:
    """The rows and pixels of the readable images, up to `count` at a time."""
    remarks, reasons = Remarks(), []
    files = [each for d in domains for each in zip(d.image_names, d.scaled_paths, strict=True)]
    view, size = FIXED_VIEWS[run.config["view"]], run.config["image_size"]

    def pixels_of(image: Image.Image) -> Array:
        return np.asarray(view(image, size, np.random.default_rng(0)), "float32")

    def load(file: tuple[str, ImagePath]) -> Array | str:
        try:
            return with_image(file[1], pixels_of, remarks.about(file[0]))
        except UnreadableImageError as error:
            return error.reason

    def skip(name: str, reason: str) -> None:
        if strict:
            raise InputError(f"Cannot read {name}: {reason}.")
        reasons.append(f"{name} ({reason})")
        progress.warn(f"Skipped {name}: {reason}.")

    for warning in new_scales(run.config, domains):
        progress.warn(warning)
    for name, reason in (each for domain in domains for each in domain.skipped.items()):
        skip(name, reason)
    any_readable = False
    for first in range(0, len(files), count):
        readable = {}
        for row, pixels in enumerate(in_threads(load, files[first : first + count]), first):
            if isinstance(pixels, str):
                skip(files[row][0], pixels)
            else:
                readable[row] = pixels
        if readable:
            any_readable = True
            yield list(readable), np.stack(list(readable.values()))
        if len(files) > count:
            progress.advance("predicting", min(first + count, len(files)), len(files))
    if not any_readable:
        raise InputError(f"None of the images can be read: {abridged(reasons, 3)}.")
    for sentence in remarks.sentences():
        progress.warn(sentence)


def _is_frame(images: Any) -> bool:
    return "path" in getattr(images, "columns", ())


def _as_domain(images: Any) -> Any:
    """One picture in memory as a domain of one, and a column of paths as a data frame."""
    if hasattr(images, "to_frame"):
        return images.to_frame("path")
    if _is_frame(images):
        return images
    if isinstance(images, Image.Image):
        is_deep = images.mode[0] in "IF"
        return np.asarray(images if is_deep else to_rgb(images))[None]
    shape = tuple(getattr(images, "shape", ()))
    is_tensor = type(images).__module__.startswith("torch")  # whose channels may come first
    channels = (shape[-1], shape[0] if is_tensor else 0) if len(shape) == 3 else ()
    is_one = len(shape) == 2 or any(count in CHANNEL_COUNTS for count in channels)
    return to_array(images)[None] if is_one else images
