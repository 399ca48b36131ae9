"""`auto` without source images: features drawn from the class statistics stand in for them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_vda.auto.confidence import Calibration
from keras_vda.auto.decision import Decision
from keras_vda.auto.pipeline import problem_of, run_auto
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array
from keras_vda.data.tasks import Images
from keras_vda.selection.evidence import MAX_ROWS
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor
from keras_vda.training.runner import Runner

DRAWS = 200  # for each class; with fewer, the result varies with the seed


def run_source_free(
    runner: Runner,
    statistics: ClassStatistics,
    old: Trained,
    outputs: Array,
    calibration: Calibration,
    ceiling: float = 1.0,
) -> Decision:
    """As `run_auto`. Afterwards the runner's predictor has the drawn features as its source.

    Args:
        old: The model to go on from, with the runner's backbone.
        outputs: Its output for each class of `statistics`.
    """
    runner.predictor = predictor = _with_drawn_source(runner, statistics)
    problem = problem_of(
        predictor,
        statistics.embeddings,
        lambda images: predictor.probabilities(old, images)[:, outputs],
    )
    if statistics.counts is not None:  # as many are drawn of each class
        problem = problem._replace(source_shares=statistics.counts / statistics.counts.sum())
    return run_auto(runner, calibration, problem, ceiling)


def _with_drawn_source(runner: Runner, statistics: ClassStatistics) -> Predictor:
    extractor, data = runner.predictor.extractor, runner.predictor.data
    each = np.clip(MAX_ROWS // len(statistics.classes), 2, DRAWS)
    features, labels = statistics.sample(each, runner.plan.seed)
    keys = extractor.filled(extractor.pretrained, data.target).hold(features)
    source = Images([Path()] * len(keys), keys)
    return Predictor(extractor, replace(data, source=source, source_labels=labels))
