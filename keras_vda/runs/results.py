"""Writes the files of a finished run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array, Config
from keras_vda.data.tasks import Images, images_of
from keras_vda.files import replacing, write_atomically, write_csv, write_json
from keras_vda.reporting.next_steps import next_steps
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.runs.configs import FORMAT_VERSION
from keras_vda.runs.directory import PREDICTION_COLUMNS, RunDirectory
from keras_vda.runs.request import IN_MEMORY
from keras_vda.runs.statistics import (
    nearest_labelled,
    save_statistics,
    source_statistics,
    target_statistics,
)
from keras_vda.training.ensemble import Trained, assemble
from keras_vda.training.inference import Predictor

EMBEDDED_IMAGES = 300  # of each side, for the report's map


def snapshot(predictor: Predictor, trained: Trained, scored: Images) -> Snapshot:
    probabilities = predictor.probabilities(trained, scored)
    # Content order is as good as random, so the first rows are a fair sample.
    sides = (predictor.data.source, predictor.data.target)
    source, target = (side.take(range(min(len(side), EMBEDDED_IMAGES))) for side in sides)
    embeddings: list[Array] = np.split(predictor.embedding(trained, source + target), [len(source)])
    scores = predictor.evidence(trained).scores()
    return Snapshot(probabilities, embeddings[0], embeddings[1], scores)


def write_results(
    directory: RunDirectory,
    outcome: Outcome,
    predictor: Predictor,
    trained: Trained,
    more_metrics: Config,
    inherited: ClassStatistics | None = None,
) -> None:
    """`metrics.json` comes last, since it marks the run as finished."""
    from keras_vda.reporting.page import render_report  # matplotlib is slow to import

    with_names = outcome.decision is not None
    of_source = source_statistics(outcome.task, predictor, trained, with_names, inherited)
    save_statistics(directory.class_statistics, of_source)
    save_statistics(directory.target_statistics, target_statistics(predictor, trained))
    write_atomically(directory.classes, "".join(f"{name}\n" for name in outcome.outputs))
    write_csv(directory.predictions, [PREDICTION_COLUMNS, *outcome.predictions()])
    write_csv(directory.history, _table(outcome.history))
    metrics = {"format_version": FORMAT_VERSION, **outcome.metrics()}
    metrics |= {"selected_step": trained.selected_step} | more_metrics
    metrics["features_computed"] = predictor.extractor.store.computed
    rows, config = outcome.least_sure(), directory.read_config()
    doubtful = images_of(outcome.task.targets).take(rows), outcome.after[rows]
    data, names = outcome.task.training_data, outcome.task.answers
    outcome.nearest = nearest_labelled(predictor, trained, data, *doubtful, names, 2)
    steps = next_steps(directory.lasting_path, metrics, IN_MEMORY not in config["target"])
    with ThreadPoolExecutor(1) as pool:  # each takes seconds, and one core
        report = pool.submit(render_report, outcome, metrics, config, steps)
        with replacing(directory.model) as scratch:
            assemble(trained.members, predictor.extractor.plan.image_size).save(scratch)
        write_atomically(directory.report, report.result())
    write_json(directory.metrics, metrics)


def _table(rows: list[Config]) -> list[list[object]]:
    columns = list(dict.fromkeys(["stage", "step", "loss", *(key for row in rows for key in row)]))
    return [[*columns], *([row.get(column, "") for column in columns] for row in rows)]
