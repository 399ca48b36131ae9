"""Scores a run on labelled images whose labels it was not trained on."""

from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from keras_vda.common import UNLABELLED, Array, Config
from keras_vda.data.images.formats import UnreadableImageError
from keras_vda.data.images.reading import ImagePath, pixel_digest, with_image
from keras_vda.data.labels import diagnosis
from keras_vda.data.labels.domains import Domain
from keras_vda.data.labels.manifests import Hints
from keras_vda.data.labels.matching import matched
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.tasks import require_labels
from keras_vda.errors import InputError
from keras_vda.reporting.metrics import classification_figures, detection_figures, wilson_interval
from keras_vda.reporting.sample import corrected_figures
from keras_vda.runs.frames import read_frame
from keras_vda.runs.labelling import namer
from keras_vda.runs.outputs import holds_predictions
from keras_vda.runs.prediction import opened, probabilities
from keras_vda.runs.stored import StoredRun
from keras_vda.runs.thresholds import Rules, rules_in, threshold_for
from keras_vda.threads import in_threads
from keras_vda.training.progress import Progress


def evaluate_run(
    run: StoredRun, labelled: Any, hints: Hints, recall: Rules, strict: bool, progress: Progress
) -> Config:
    rules = rules_in(recall, run.class_names, "--recall")
    # Numbers are the names themselves in a run that was trained on numbered labels.
    known = [name for name in run.class_names if name != UNKNOWN]
    numbered = all(name.isdecimal() for name in known)
    with opened(run, labelled, hints, None if numbered else run.class_names) as given:
        domains = [matched(each, known, run.config.get("class_numbers", {})) for each in given]
        for domain in [each for each in domains if any(each.labels)] or domains:
            require_labels(domain, run.class_names)
            if holds_predictions(Path(domain.name)):
                progress.warn(f"{domain.name} holds predictions: this is agreement, not accuracy.")
            for warning in diagnosis.how_scored(domain, run.class_names):
                progress.warn(warning)
        kept, labels, left_out = _scorable(run, domains, progress)
        rows, found = map(np.array, zip(*probabilities(run, kept, strict, progress), strict=True))
        labels, predicted = labels[rows], found.argmax(axis=1)
        everything = _drawn_from(run, domains, found, progress)
    figures = classification_figures(labels, predicted, run.class_names)
    figures |= corrected_figures(labels, found, *everything, figures["classes"])
    figures |= (
        {"thresholds": {r.name: threshold_for(r, labels, found) for r in rules}} if rules else {}
    )
    return figures | {
        "accuracy_interval": wilson_interval(int((labels == predicted).sum()), len(rows)),
        "detection": detection_figures(labels, found, run.class_names),
        "left_out": left_out,
        "drawn_from": len(everything[0]),
    }


def _drawn_from(
    run: StoredRun, domains: list[Domain], sample: Array, progress: Progress
) -> tuple[Array, Array]:
    """The answers and confidences for the images that the labelled ones are a sample of.

    Those are all that were given; or the run's target, if it has each of them.
    """
    rest = [
        d.subset(np.flatnonzero(d.truth(run.class_names) == UNLABELLED).tolist()) for d in domains
    ]
    if any(map(len, rest)):
        with suppress(InputError):  # none can be read
            sample = np.r_[sample, [each for _, each in probabilities(run, rest, False, progress)]]
    elif all(map(namer(run), (path for each in domains for path in each.lasting_paths))):
        own = read_frame(run.directory.predictions)
        own = own[own.label.isin(run.class_names)]
        return own.label.map(run.class_names.index).to_numpy(int), own.confidence.to_numpy()
    return sample.argmax(axis=1), sample.max(axis=1)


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
        progress.warn(f"{unlabelled} images have no label, and count only in the class shares.")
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
