"""Scores a run on labelled images whose labels it was not trained on."""

from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np

from keras_vda.common import UNLABELLED, Array, Config
from keras_vda.data.images.formats import UnreadableImageError
from keras_vda.data.images.reading import ImagePath, pixel_digest, with_image
from keras_vda.data.labels import diagnosis
from keras_vda.data.labels.domains import Domain, check_column
from keras_vda.data.labels.manifests import Hints
from keras_vda.data.labels.matching import matched
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.tasks import require_labels
from keras_vda.errors import InputError
from keras_vda.reporting.metrics import classification_figures, wilson_interval
from keras_vda.runs.outputs import holds_predictions
from keras_vda.runs.prediction import opened, probabilities
from keras_vda.runs.stored import StoredRun
from keras_vda.threads import in_threads
from keras_vda.training.progress import Progress


def evaluate_run(
    run: StoredRun, labelled: Any, hints: Hints, strict: bool, progress: Progress
) -> Config:
    # Numbers are the names themselves in a run that was trained on numbered labels.
    known = [name for name in run.class_names if name != UNKNOWN]
    numbered = all(name.isdecimal() for name in known)
    with opened(run, labelled, hints, None if numbered else run.class_names) as given:
        check_column(hints.label_column, given)
        domains = [matched(each, known, run.config.get("class_numbers", {})) for each in given]
        for domain in domains:
            require_labels(domain, run.class_names)
            if holds_predictions(Path(domain.name)):
                progress.warn(f"{domain.name} holds predictions: this is agreement, not accuracy.")
            for warning in diagnosis.how_scored(domain, run.class_names):
                progress.warn(warning)
        domains, labels, left_out = _scorable(run, domains, progress)
        scored = probabilities(run, domains, strict, progress)
        rows, predicted = np.array([(row, each.argmax()) for row, each in scored]).T
    interval = wilson_interval(int((labels[rows] == predicted).sum()), len(rows))
    figures = classification_figures(labels[rows], predicted, run.class_names)
    return figures | {"accuracy_interval": interval, "left_out": left_out}


def _scorable(
    run: StoredRun, domains: list[Domain], progress: Progress
) -> tuple[list[Domain], Array, int]:
    """The images that count, their classes, and how many were left out as trained on."""
    kept, labels, unlabelled, left_out = [], [], 0, 0
    for domain in domains:
        truth = domain.truth(run.class_names)
        rows = np.flatnonzero(truth != UNLABELLED).tolist()
        fresh = _rows_without(domain, rows, run.given_labels) if run.given_labels else rows
        unlabelled += len(domain) - len(rows)
        left_out += len(rows) - len(fresh)
        kept.append(domain.subset(fresh))
        labels.append(truth[fresh])
    if not any(map(len, kept)):
        raise InputError(
            f"The run was trained on the labels of all {left_out} images, so they cannot measure "
            "it. Draw others with `keras-vda label RUN --random`, and label those."
            if left_out
            else "None of the images has a label that can be scored."
        )
    if unlabelled:
        progress.warn(f"{unlabelled} images have no label and are not scored.")
    if left_out:
        progress.warn(f"{left_out} images are left out, since the run was trained on their labels.")
    return kept, np.concatenate(labels), left_out


def _rows_without(domain: Domain, rows: list[int], digests: Container[bytes]) -> list[int]:
    def is_other(file: ImagePath) -> bool:
        try:
            return with_image(file, pixel_digest) not in digests
        except UnreadableImageError:  # predicting says why
            return True

    others = in_threads(is_other, domain.subset(rows).scaled_paths)
    return [row for row, other in zip(rows, others, strict=True) if other]
