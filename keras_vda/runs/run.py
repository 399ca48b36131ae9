"""A finished run: its figures, and its model at work."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from PIL import Image, ImageOps

from keras_vda.common import Array, Config
from keras_vda.data.domains import UNLABELLED, Domain
from keras_vda.data.features import predict_padded
from keras_vda.data.images import UnreadableImageError, in_threads, to_rgb
from keras_vda.data.spill import CHANNEL_COUNTS, open_domain
from keras_vda.data.tasks import require_labels
from keras_vda.data.views import load_pixels
from keras_vda.errors import InputError, check_count, check_number
from keras_vda.hardware import images_at_once
from keras_vda.reporting.metrics import classification_figures
from keras_vda.runs.directory import RunDirectory, read_json
from keras_vda.runs.export import Export, export_model
from keras_vda.runs.progress import Progress, WarningProgress
from keras_vda.runs.request import as_list


class Prediction(NamedTuple):
    path: str
    label: str | None  # None below `min_confidence`
    confidence: float
    top: list[tuple[str, float]]  # the `top_k` likeliest classes, with their probabilities


class Run:
    """What `train` and `load_run` return. It needs neither the network nor the training images.

    Attributes:
        path: The run directory.
        config: The content of `config.json`.
        metrics: The content of `metrics.json`.
        class_names: In the order of the model's outputs.
    """

    def __init__(self, directory: RunDirectory) -> None:
        self.directory, self.path = directory, directory.path
        self.config = directory.read_config()
        self.metrics = read_json(directory.metrics)
        self.class_names: list[str] = self.metrics["classes"]

    @cached_property
    def model(self) -> keras.Model:
        """Resized RGB pixels in 0–255 in, class probabilities out."""
        try:
            return keras.saving.load_model(self.directory.model, compile=False)
        except Exception as error:  # zip, HDF5 and Keras each have their own
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load {self.directory.model}: {reason:.300}") from error

    def predict(
        self, images: Any, top_k: int = 1, min_confidence: float = 0.0, **options: Any
    ) -> list[Prediction]:
        """One `Prediction` for each readable image. Arguments are as in `stream`."""
        return list(self.stream(images, top_k, min_confidence, **options))

    def stream(
        self,
        images: Any,
        top_k: int = 1,
        min_confidence: float = 0.0,
        root: str | None = None,
        strict: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Prediction]:
        """Predictions as they are made, in constant memory.

        Args:
            images: An image (a path, an array or a Pillow image), a domain, or a list of either.
            top_k: How many classes each prediction's `top` holds.
            min_confidence: Below this, the `label` is None.
            root: Where the images of a manifest are, if not where it says.
            strict: Refuse unreadable files instead of skipping them with a warning.
            progress: Where messages go.
        """
        check_count("top_k", top_k)
        check_number("min_confidence", min_confidence, high=1.0)
        with self._opened(images, root, class_names=None) as domains:
            names = [name for domain in domains for name in domain.image_names]
            for row, probabilities in self._probabilities(domains, strict, progress):
                order = np.argsort(-probabilities, kind="stable")[:top_k]
                top = [(self.class_names[i], float(probabilities[i])) for i in order]
                label, confidence = top[0]
                yield Prediction(
                    names[row], label if confidence >= min_confidence else None, confidence, top
                )

    def evaluate(
        self,
        labelled: Any,
        root: str | None = None,
        strict: bool = False,
        progress: Progress | None = None,
    ) -> Config:
        """`accuracy`, `mean_class_accuracy` and `per_class` in percent, and `confusion`."""
        progress = progress or WarningProgress()
        # Numbers are the names themselves in a run that was trained on numbered labels.
        numbered = all(name.isdecimal() for name in self.class_names)
        with self._opened(labelled, root, None if numbered else self.class_names) as domains:
            for domain in domains:
                require_labels(domain, self.class_names)
            labels = np.concatenate([domain.indices(self.class_names) for domain in domains])
            if unlabelled := int((labels == UNLABELLED).sum()):
                progress.warn(f"{unlabelled} images have no label and are not scored.")
            scored = self._probabilities(domains, strict, progress)
            rows, predicted = np.array([(row, each.argmax()) for row, each in scored]).T
        return classification_figures(labels[rows], predicted, self.class_names)

    def export(
        self, path: str | os.PathLike[str], format: str | None = None, overwrite: bool = False
    ) -> Export:
        """Write the model as `"keras"`, `"savedmodel"`, `"onnx"` or `"litert"`, and check it.

        The format follows from the extension of `path` unless it is given.
        """
        self.directory.check_not_own(Path(path))
        return export_model(lambda: self.model, self.class_names, Path(path), format, overwrite)

    @contextmanager
    def _opened(
        self, images: Any, root: str | None, class_names: list[str] | None
    ) -> Iterator[list[Domain]]:
        given = [_as_domain(each) for each in as_list(images)]
        if not given:
            raise InputError("There are no images to classify.")
        with tempfile.TemporaryDirectory() as scratch:
            names = ["images"] if len(given) == 1 else [f"images{i}" for i in range(len(given))]
            named = zip(given, names, strict=True)
            yield [open_domain(*each, Path(scratch), root, class_names) for each in named]

    def _probabilities(
        self, domains: list[Domain], strict: bool, progress: Progress | None
    ) -> Iterator[tuple[int, Array]]:
        """Each readable image's row among `domains`, and its probabilities."""
        progress, model = progress or WarningProgress(), self.model
        paths = [path for domain in domains for path in domain.paths]

        def load(path: Path) -> Array | UnreadableImageError:
            try:
                return load_pixels([path], self.config["image_size"], self.config["view"])[0]
            except UnreadableImageError as error:
                return error

        any_readable, count = False, images_at_once()
        for first in range(0, len(paths), count):
            readable = {}
            for row, pixels in enumerate(in_threads(load, paths[first : first + count]), first):
                if not isinstance(pixels, UnreadableImageError):
                    readable[row] = pixels
                elif strict:
                    raise pixels
                else:
                    progress.warn(f"Skipped {paths[row]}: {pixels.reason}.")
            if readable:
                any_readable = True
                outputs = predict_padded(model, np.stack(list(readable.values())))
                yield from zip(readable, outputs, strict=True)
            if len(paths) > count:
                progress.advance("predicting", min(first + count, len(paths)), len(paths))
        if not any_readable:
            raise InputError("None of the images can be read.")


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open the run directory that `train` wrote, or the best run of a search."""
    directory = RunDirectory(Path(path).expanduser())
    if (directory.path / "search.json").exists():
        directory = RunDirectory(directory.path / "best")
        if not directory.finished:
            raise InputError(f"The search in {path} is not finished. Repeat its command.")
    if not directory.config.exists():
        raise InputError(f"{path} is not a run directory: it has no config.json.")
    if not directory.finished:
        raise InputError(f"The run in {path} is not finished. Repeat its command to finish it.")
    return Run(directory)


def _as_domain(images: Any) -> Any:
    """One picture in memory as a domain of one."""
    if isinstance(images, Image.Image):
        return np.asarray(to_rgb(ImageOps.exif_transpose(images)))[None]
    is_one = isinstance(images, np.ndarray) and (
        images.ndim == 2 or (images.ndim == 3 and images.shape[-1] in CHANNEL_COUNTS)
    )
    return images[None] if is_one else images
