"""A finished run: its figures, and its model at work."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from keras_vda.common import Array, Config
from keras_vda.data import diagnosis
from keras_vda.data.arrays import to_array
from keras_vda.data.colors import to_rgb
from keras_vda.data.domains import UNLABELLED, Domain, Remarks
from keras_vda.data.features import predict_padded
from keras_vda.data.formats import UnreadableImageError
from keras_vda.data.images import ImagePath, with_image
from keras_vda.data.matching import matched
from keras_vda.data.names import UNKNOWN
from keras_vda.data.storing import CHANNEL_COUNTS, open_domain
from keras_vda.data.tasks import require_labels
from keras_vda.data.threads import in_threads
from keras_vda.data.views import FIXED_VIEWS
from keras_vda.errors import InputError, abridged, check_count, check_number
from keras_vda.hardware import images_at_once
from keras_vda.reporting.metrics import classification_figures
from keras_vda.runs.export import Export, export_model
from keras_vda.runs.scaling import deep_types, new_scales, scaled_like
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import Progress, WarningProgress
from keras_vda_launcher.fields import as_list


class Prediction(NamedTuple):
    path: str
    label: str | None  # None below `min_confidence`
    confidence: float
    top: list[tuple[str, float]]  # the `top_k` likeliest classes, with their probabilities


class Run(StoredRun):
    """What `train` and `load_run` return. It predicts without the network or its own images."""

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
            images: An image (a path, a file's bytes, an array or a Pillow image), a domain, or a
                list of either.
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
            progress = progress or WarningProgress()
            for remark in (remark for domain in domains for remark in domain.remarks):
                progress.warn(remark)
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
        """`accuracy`, `mean_class_accuracy` and `per_class` in percent, and `confusion`.

        A class that the source lacks counts as `(unknown)`. Such images add an `h_score`.
        """
        progress = progress or WarningProgress()
        # Numbers are the names themselves in a run that was trained on numbered labels.
        known = [name for name in self.class_names if name != UNKNOWN]
        numbered = all(name.isdecimal() for name in known)
        with self._opened(labelled, root, None if numbered else self.class_names) as opened:
            numbers = self.config.get("class_numbers", {})
            domains = [matched(domain, known, numbers) for domain in opened]
            for domain in domains:
                require_labels(domain, self.class_names)
                for warning in diagnosis.how_scored(domain, self.class_names):
                    progress.warn(warning)
            labels = np.concatenate([domain.truth(self.class_names) for domain in domains])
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
        place = Path(path) if Path(path).name else Path(path).absolute()
        return export_model(lambda: self.model, self.class_names, place, format, overwrite)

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
            cache, deep = Path(scratch), deep_types(self.config)
            domains = [open_domain(*each, cache, root, class_names, deep) for each in named]
            yield scaled_like(self.config, domains)

    def _probabilities(
        self, domains: list[Domain], strict: bool, progress: Progress
    ) -> Iterator[tuple[int, Array]]:
        """Each readable image's row among `domains`, and its probabilities."""
        model, remarks, reasons = self.model, Remarks(), []
        files = [each for d in domains for each in zip(d.image_names, d.scaled_paths, strict=True)]
        view, size = FIXED_VIEWS[self.config["view"]], self.config["image_size"]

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

        for warning in new_scales(self.config, domains):
            progress.warn(warning)
        for name, reason in (each for domain in domains for each in domain.skipped.items()):
            skip(name, reason)
        any_readable, count = False, images_at_once()
        for first in range(0, len(files), count):
            readable = {}
            for row, pixels in enumerate(in_threads(load, files[first : first + count]), first):
                if isinstance(pixels, str):
                    skip(files[row][0], pixels)
                else:
                    readable[row] = pixels
            if readable:
                any_readable = True
                outputs = predict_padded(model, np.stack(list(readable.values())))
                yield from zip(readable, outputs, strict=True)
            if len(files) > count:
                progress.advance("predicting", min(first + count, len(files)), len(files))
        if not any_readable:
            raise InputError(f"None of the images can be read: {abridged(reasons, 3)}.")
        for sentence in remarks.sentences():
            progress.warn(sentence)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open the run directory that `train` wrote, or the best run of a search."""
    return Run(path)


def _as_domain(images: Any) -> Any:
    """One picture in memory as a domain of one."""
    if isinstance(images, Image.Image):
        is_deep = images.mode[0] in "IF"
        return np.asarray(images if is_deep else to_rgb(images))[None]
    shape = tuple(getattr(images, "shape", ()))
    is_tensor = type(images).__module__.startswith("torch")  # whose channels may come first
    channels = (shape[-1], shape[0] if is_tensor else 0) if len(shape) == 3 else ()
    is_one = len(shape) == 2 or any(count in CHANNEL_COUNTS for count in channels)
    return to_array(images)[None] if is_one else images
