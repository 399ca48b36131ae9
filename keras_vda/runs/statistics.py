"""What a run keeps of its images: of the source for `adapt`, and of the target for `predict`."""

import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import MAX_ROWS, Array
from keras_vda.data.images.reading import ImagePath
from keras_vda.data.images.views import load_pixels
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.tasks import Images, Task, TrainingData
from keras_vda.errors import InputError
from keras_vda.files import replacing
from keras_vda.reporting.batch import FEWEST_IMAGES, MAX_IMAGES, TargetStatistics, looks
from keras_vda.reporting.neighbors import nearest_by_class
from keras_vda.runs.auto import class_embeddings
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor

UNCACHED_ROWS = 500  # a trained backbone must run over these once more
LOOKED_AT = 50  # images, for their brightness and detail
FEWEST = 10  # images of a class that are read, however many classes there are

S = TypeVar("S", ClassStatistics, TargetStatistics)


def source_statistics(
    task: Task,
    predictor: Predictor,
    trained: Trained,
    with_names: bool,
    inherited: ClassStatistics | None = None,
) -> ClassStatistics | None:
    """In the first backbone's features. None for a run that has no source and inherits none."""
    data, statistics = task.training_data, inherited
    features = partial(features_of, predictor, trained)
    if data.source:
        rows = _source_rows(data, trained.frozen)
        taught, counts = np.unique(data.source_labels, return_counts=True)
        statistics = ClassStatistics.of(features(data.source.take(rows)), data.source_labels[rows])
        statistics = statistics._replace(counts=counts)
        if trained.frozen:
            embeddings = class_embeddings(predictor, taught) if with_names else None
            is_pretrained = not predictor.extractor.plan.adds_network
            statistics = statistics._replace(embeddings=embeddings, is_pretrained=is_pretrained)
    # What is foreign depends on the site, so `adapt` looks for that anew.
    rows = np.flatnonzero(data.given_labels != task.answers.index(UNKNOWN))
    if statistics and not np.isin(data.given_labels[rows], statistics.classes).all():
        return statistics.with_classes(features(data.labelled.take(rows)), data.given_labels[rows])
    return statistics


def target_statistics(predictor: Predictor, trained: Trained) -> TargetStatistics | None:
    """None for a target that is too small to say what its domain looks like."""
    target = predictor.data.target
    rows = list({digest: row for row, digest in enumerate(target.digests)}.values())
    if len(rows) < FEWEST_IMAGES:
        return None
    sample = target.take(rows[: MAX_IMAGES if trained.frozen else UNCACHED_ROWS])
    plan = predictor.extractor.plan
    pixels = load_pixels(sample.paths[:LOOKED_AT], plan.image_size, plan.view)
    return TargetStatistics.of(features_of(predictor, trained, sample), np.median(looks(pixels), 0))


def nearest_labelled(
    predictor: Predictor,
    trained: Trained,
    data: TrainingData,
    images: Images,
    probabilities: Array,
    names: Sequence[str],
    count: int,
) -> list[dict[str, list[ImagePath]]]:
    """Among the source of `data` and its labelled target images, for each image's likeliest two."""
    rows = _source_rows(data, trained.frozen)
    labelled = data.source.take(rows) + data.labelled
    if not labelled:
        return [{} for _ in images.paths]
    own, theirs = (features_of(predictor, trained, each) for each in (images, labelled))
    labels = np.r_[data.source_labels[rows], data.given_labels]
    return [
        {names[y]: labelled.take(places).paths for y, places in each.items() if places}
        for each in nearest_by_class(own, probabilities, theirs, labels, count)
    ]


def _source_rows(data: TrainingData, is_cached: bool) -> Array:
    each = max(FEWEST, (MAX_ROWS if is_cached else UNCACHED_ROWS) // data.num_classes)
    rows = [np.flatnonzero(data.source_labels == y)[:each] for y in np.unique(data.source_labels)]
    return np.concatenate([np.empty(0, int), *rows])


def features_of(predictor: Predictor, trained: Trained, images: Images) -> Array:
    backbone = trained.members[0].backbone
    return np.concatenate([*predictor.extractor.blocks(backbone, images, trained.frozen, MAX_ROWS)])


def save_statistics(file: Path, statistics: S | None) -> None:
    if statistics:
        with replacing(file) as scratch:
            np.savez(scratch, **{k: v for k, v in statistics._asdict().items() if v is not None})


def load_statistics(file: Path, kind: type[S]) -> S | None:
    if not file.exists():
        return None
    try:
        with np.load(file) as saved:
            return kind(**saved)
    except (ValueError, TypeError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {file}: {error}. Restore it, or delete it to do without."
        ) from error
