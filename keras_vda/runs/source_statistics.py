"""What a run keeps of its source, so that `adapt` can do without the images."""

import numpy as np

from keras_vda.auto.pipeline import class_embeddings
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array
from keras_vda.data.names import UNKNOWN
from keras_vda.data.tasks import Images
from keras_vda.reporting.outcome import Outcome
from keras_vda.selection.evidence import MAX_ROWS
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor

UNCACHED_ROWS = 500  # a trained backbone must run over these once more
FEWEST = 10  # images of a class that are read, however many classes there are


def source_statistics(
    outcome: Outcome, predictor: Predictor, trained: Trained, inherited: ClassStatistics | None
) -> ClassStatistics | None:
    """In the first backbone's features. None for a run that has no source and inherits none."""
    task, data, backbone = outcome.task, outcome.task.training_data, trained.members[0].backbone

    def features(images: Images) -> Array:
        blocks = predictor.extractor.blocks(backbone, images, trained.frozen, MAX_ROWS)
        return np.concatenate(list(blocks))

    statistics = inherited
    if data.source:
        each = max(FEWEST, (MAX_ROWS if trained.frozen else UNCACHED_ROWS) // data.num_classes)
        taught = np.unique(data.source_labels)
        rows = np.concatenate([np.flatnonzero(data.source_labels == y)[:each] for y in taught])
        statistics = ClassStatistics.of(features(data.source.take(rows)), data.source_labels[rows])
        if trained.frozen:
            embeddings = class_embeddings(predictor, taught) if outcome.decision else None
            statistics = statistics._replace(embeddings=embeddings, is_pretrained=True)
    # What is foreign depends on the site, so `adapt` looks for that anew.
    rows = np.flatnonzero(data.given_labels != task.answers.index(UNKNOWN))
    if statistics and not np.isin(data.given_labels[rows], statistics.classes).all():
        return statistics.with_classes(features(data.labelled.take(rows)), data.given_labels[rows])
    return statistics
