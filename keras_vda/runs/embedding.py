"""A run's features of any images: as rows, for an estimator, and to find their like."""

from typing import Any

import numpy as np

from keras_vda.auto.embeddings import Embeddings
from keras_vda.auto.estimator import AutoClassifier
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array
from keras_vda.data.labels.domains import Domain, checked
from keras_vda.data.labels.manifests import Hints
from keras_vda.data.tasks import Images, images_of
from keras_vda.errors import InputError, check_count
from keras_vda.networks.backbones import feature_widths
from keras_vda.runs.auto import calibration_for
from keras_vda.runs.derived import Parent
from keras_vda.runs.prediction import opened
from keras_vda.runs.statistics import load_statistics
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import Progress


def embed(run: StoredRun, images: Any, hints: Hints, progress: Progress) -> Array:
    """Through the feature cache, which has those of the run's own images already."""
    with opened(run, images, hints, class_names=None) as domains:
        return Parent(run, None, progress).extractor().pretrained_features(_read(domains))


def neighbors(
    run: StoredRun, images: Any, count: int, progress: Progress
) -> list[dict[str, list[str]]]:
    check_count("count", count)
    parent = Parent(run, None, progress)
    task = parent.task(parent.request(None if run.config["task"] else []))
    if not task.sources and not run.given_labels:
        raise InputError(f"{run.path} has no labelled image: its source is gone, or it had none.")
    with opened(run, images, Hints(), class_names=None) as domains:
        found = parent.nearest(task, _read(domains), count)
    return [{y: [str(getattr(p, "path", p)) for p in each[y]] for y in each} for each in found]


def _read(domains: list[Domain]) -> Images:
    return images_of([checked(domain, strict=True, known=[domain.scales]) for domain in domains])


def estimator_of(run: StoredRun) -> AutoClassifier:
    parent = Parent(run, None, Progress())
    statistics = load_statistics(run.directory.class_statistics, ClassStatistics)
    calibration, names = calibration_for(parent.plan()), dict[Any, Array]()
    if not (statistics and statistics.is_pretrained):
        calibration = calibration.unchecked()
    if statistics and statistics.embeddings is not None:
        for place, text in zip(statistics.classes.tolist(), statistics.embeddings, strict=True):
            names[place] = names[run.class_names[place]] = np.array(text)
    features = Embeddings(feature_widths(parent.trained.members[0].backbone), calibration, names)
    shares = run.config["target_shares"] or None
    return AutoClassifier(run.config["closed_set"], shares, features, run.config["seed"])
