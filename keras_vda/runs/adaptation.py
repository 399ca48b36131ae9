"""Adapts a finished run to new images, without its source."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_vda.auto.pipeline import AUTO, calibration_for, examined, problem_of, run_auto
from keras_vda.auto.statistics import ClassStatistics
from keras_vda.common import Array
from keras_vda.data.tasks import Images, Task, images_of
from keras_vda.errors import InputError
from keras_vda.reporting.outcome import Outcome
from keras_vda.runs.derived import Parent
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.request import DataRequest
from keras_vda.runs.results import snapshot, write_results
from keras_vda.runs.stored import StoredRun
from keras_vda.selection.evidence import MAX_ROWS
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import Plan
from keras_vda.training.progress import Progress
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import AdaptSettings

ADAPT, OLD_MODEL = "adapt", "the old model"
DRAWS = 200  # for each class; with fewer, the result varies with the seed


def adapt(run: StoredRun, settings: AdaptSettings, progress: Progress) -> Path:
    """`auto`, with features drawn from the run's class statistics in place of source images."""
    if not settings.target:
        raise InputError("Give the new images as --target.")
    parent, request = Parent(run, settings.cache_dir, progress), DataRequest.of(settings)
    own = settings.only("closed_set", "seed", "steps").as_json()
    plan = parent.plan(**{"closed_set": run.config.get("closed_set")} | own)
    plan = plan.changed(stages=plan.stages[-1:])
    file = run.directory.class_statistics
    statistics = ClassStatistics.load(file) if file.exists() else None
    task = parent.task(request, plan.closed_set)
    progress.note(f"Adapting {run.path} to {len(task.training_data.target)} images")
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
    started, predictor = time.monotonic(), parent.predictor(task, plan)
    # The parent's outputs among the task's answers, to which new labels may have added classes.
    places = np.array([task.answers.index(name) for name in parent.run.class_names])
    statistics = stored or _implied(parent, predictor)
    statistics = statistics._replace(classes=places[statistics.classes])
    calibration = calibration_for(plan)
    if not (stored and stored.is_pretrained):
        calibration = calibration._replace(error=None)

    predictor = _with_drawn_source(predictor, statistics, plan.seed)
    first = parent.trained.members[0]
    # Only the first backbone is kept, and only its heads can judge the drawn features.
    old = Trained(
        [each for each in parent.trained.members if each.backbone is first.backbone], True
    )
    taught = [places.tolist().index(label) for label in statistics.classes]
    problem = problem_of(
        predictor,
        statistics.embeddings,
        lambda images: predictor.probabilities(old, images)[:, taught],
    )
    runner = Runner(
        plan.changed(closed_set=plan.closed_set or not stored),
        predictor,
        lambda _, stage: directory.checkpoints / f"{stage.name}.npz",
    )
    decision = run_auto(runner, calibration, problem)
    trained = runner.trained[AUTO]

    scored = images_of([*task.targets, *task.validation])
    before = snapshot(predictor, old, scored)
    before = before._replace(
        probabilities=_in_columns(predictor.probabilities(parent.trained, scored), places)
    )
    after = snapshot(predictor, trained, scored)
    outcome = Outcome(task, after, before, None, trained.history, decision, OLD_MODEL)
    timing = {"resumed_from_step": trained.restored_steps or None}
    timing["seconds"] = round(time.monotonic() - started)
    write_results(directory, outcome, predictor, trained, timing, stored and statistics)


def _implied(parent: Parent, predictor: Predictor) -> ClassStatistics:
    images, classes = examined(predictor.data), parent.run.config["data"]["classes"]
    probabilities = predictor.probabilities(parent.trained, images)[:, :classes]
    return ClassStatistics.implied(predictor.extractor.pretrained_features(images), probabilities)


def _with_drawn_source(predictor: Predictor, statistics: ClassStatistics, seed: int) -> Predictor:
    extractor, each = predictor.extractor, MAX_ROWS // len(statistics.classes)
    features, labels = statistics.sample(np.clip(each, 2, DRAWS), seed)
    keys = extractor.filled(extractor.pretrained, predictor.data.target).hold(features)
    source = Images([Path()] * len(keys), keys)
    return predictor.on(replace(predictor.data, source=source, source_labels=labels))


def _in_columns(probabilities: Array, places: Array) -> Array:
    moved = np.zeros((len(probabilities), places.max() + 1), "float32")
    moved[:, places] = probabilities
    return moved
