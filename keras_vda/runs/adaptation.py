"""Adapts a finished run to new images, without its source."""

import time
from pathlib import Path

import numpy as np

from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array
from keras_vda.data.tasks import Task, images_of
from keras_vda.errors import InputError
from keras_vda.reporting.batch import TargetStatistics
from keras_vda.reporting.outcome import Outcome
from keras_vda.runs.auto import adapt_auto, calibration_for
from keras_vda.runs.derived import Parent
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.request import DataRequest
from keras_vda.runs.results import snapshot, write_results
from keras_vda.runs.statistics import load_statistics
from keras_vda.runs.stored import StoredRun
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import Plan
from keras_vda.training.progress import Progress
from keras_vda_launcher.settings import AdaptSettings

ADAPT, OLD_MODEL = "adapt", "the old model"
KEPT = "The old model is kept: it has learnt from labels of images like these."


def adapt(run: StoredRun, settings: AdaptSettings, progress: Progress) -> Path:
    """`auto`, with features drawn from the run's class statistics in place of source images."""
    if not settings.target:
        raise InputError("Give the new images as --target.")
    parent = Parent(run, settings.cache_dir, progress)
    columns = {key: run.config[key] for key in ("label_column", "path_column")}
    request = DataRequest.of(DataRequest.of(**columns), settings)
    own = settings.only("closed_set", "seed").as_json()
    plan = parent.plan(**{"closed_set": run.config["closed_set"]} | own)
    file = run.directory.class_statistics
    statistics = load_statistics(file, ClassStatistics)
    task = parent.task(request, plan.closed_set)
    data = task.training_data
    labelled = f", {len(data.labelled)} of them labelled" if data.labelled else ""
    progress.note(f"Adapting {run.path} to {len(data.target)} images{labelled}")
    if statistics is None:
        progress.warn(
            f"{run.path} has no {file.name}, so it is adapted from its model alone. That gains "
            "less, finds no unknown classes, and cannot estimate its accuracy."
        )

    def work(directory: RunDirectory) -> None:
        _execute(parent, plan, task, statistics, directory)

    config = parent.config(ADAPT, request, task, plan)
    return parent.derive(config, settings.out, settings.overwrite, work)


def _execute(
    parent: Parent,
    plan: Plan,
    task: Task,
    stored: ClassStatistics | None,
    directory: RunDirectory,
) -> None:
    started, predictor = time.monotonic(), parent.predictor(task)
    # The parent's outputs among the task's answers, to which new labels may have added classes.
    places = np.array([task.answers.index(name) for name in parent.run.class_names])
    first = parent.trained.members[0]
    # Only the first backbone is kept, and only its heads can judge the drawn features.
    old = [each for each in parent.trained.members if each.backbone is first.backbone]
    decision, trained, is_kept = None, parent.trained, _would_only_forget(parent, predictor, plan)
    if not is_kept:
        calibration, classes = calibration_for(plan), places[: parent.run.config["data"]["classes"]]
        if not (stored and stored.is_pretrained):
            calibration = calibration.unchecked()
        decision, trained = adapt_auto(plan, predictor, calibration, old, classes, stored)

    scored = images_of([*task.targets, *task.validation])
    before = snapshot(predictor, Trained(old, True), scored)
    before = before._replace(
        probabilities=_in_columns(predictor.probabilities(parent.trained, scored), places)
    )
    after = snapshot(predictor, trained, scored)
    shares = predictor.shares
    outcome = Outcome(task, after, before, None, [], decision, shares, OLD_MODEL)
    outcome.remarks += [KEPT] * is_kept
    timing = {"resumed_from_step": None, "seconds": round(time.monotonic() - started)}
    statistics = stored and stored._replace(classes=places[stored.classes])
    write_results(directory, outcome, predictor, trained, timing, statistics)


def _would_only_forget(parent: Parent, predictor: Predictor, plan: Plan) -> bool:
    """What the parent's labels taught is worth more than adapting to their own domain again."""
    run, data = parent.run, predictor.data
    must_close = plan.closed_set and len(run.class_names) > data.num_classes
    if not run.given_labels or data.labelled or must_close:
        return False
    usual = load_statistics(run.directory.target_statistics, TargetStatistics)
    features = predictor.extractor.pretrained_features(data.examined)
    return bool(usual and np.median(usual.distances(features)) == 1)


def _in_columns(probabilities: Array, places: Array) -> Array:
    moved = np.zeros((len(probabilities), places.max() + 1), "float32")
    moved[:, places] = probabilities
    return moved
