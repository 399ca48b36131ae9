"""Trains variants on tasks over seeds, and keeps what each predicted along the way.

Everything is stored under a name that its settings and data decide. So a study resumes, grows, and
shares stages with any other in the same directory.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_vda.common import Array, Config
from keras_vda.data.tasks import Task, images_of
from keras_vda.errors import InputError
from keras_vda.files import replacing
from keras_vda.reporting.metrics import h_score, task_accuracy
from keras_vda.runs.execution import train_method
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.planning import last_method
from keras_vda.selection.evidence import score_name
from keras_vda.training.checkpoints import read_history
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor
from keras_vda.training.memory import release_memory
from keras_vda.training.plan import REFERENCE, Stage, option_names
from keras_vda.training.progress import Progress
from keras_vda.training.stepping import candidate_steps
from keras_vda_launcher.settings import Settings


class Trace(NamedTuple):
    """One stage at each of its candidate checkpoints."""

    steps: list[int]
    scores: Array  # the label-free one
    predicted: Array  # (checkpoints, scored images)
    history: list[Config]
    kept: Array | None = None  # the predictions of the model that a stage which selects has kept

    def accuracies(self, task: Task, rows: slice = slice(None), is_open: bool = False) -> Array:
        """An open split is judged by its H-score."""
        labels, predicted = task.labels(task.targets)[rows], self.predicted[:, rows]
        if is_open:
            return np.array([h_score(labels, each, task.class_names) for each in predicted])
        return np.array([task_accuracy(task, labels, each) for each in predicted])

    def chosen(self) -> "Trace":
        """With only what `--select` would keep: the last of the best, unless an earlier model."""
        best = len(self.scores) - 1 - int(np.argmax(self.scores[::-1]))
        kept = self.predicted[best] if self.kept is None else self.kept
        return self._replace(predicted=kept[None])


class Grid:
    """Holds one task's images and one backbone at a time, so go through it task by task.

    A variant is the settings of a row: `method`, and whatever else sets it apart.

    Args:
        settings: What all variants share. Its `select` is the label-free score to record.
    """

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.out = study_folder(settings)
        self.score = settings.select and score_name(settings.select)
        self.settings, self.progress = settings.without("select"), progress
        self._latest: Experiment | None = None

    def check(self, variants: Iterable[Settings], task: Settings) -> None:
        """Refuse bad settings before any training."""
        for variant in variants:
            experiment = Experiment(self._settings(variant, task, 0), Progress())
            experiment.draft.check_can_score(self.score)
            settings = self._settings(variant, task, 0)
            own = [] if settings.from_run else [settings, *settings.stages.values()]
            if experiment.earlier or any(each.select for each in own):
                raise InputError("A table selects, and trains FixBi's starting model, by itself.")

    def experiment(self, variant: Settings, task: Settings, seed: int) -> Experiment:
        experiment = Experiment(self._settings(variant, task, seed), self.progress)
        if self._latest:
            experiment.borrow_from(self._latest)
        if not (experiment.task.labels(experiment.task.targets) >= 0).any():
            raise InputError("Tables and figures show accuracy, so the target needs labels.")
        self._latest = experiment
        return experiment

    def trace(self, experiment: Experiment) -> Trace:
        """Of the experiment's last stage, which is trained first unless that has been done."""
        if experiment.plan.method not in [stage.name for stage in experiment.plan.stages]:
            return self._solved(experiment)
        stage = experiment.plan.stages[-1]
        checkpoint, steps = self._checkpoint(experiment, stage), candidate_steps(stage.steps)
        done = checkpoint.with_suffix(".done")
        if not done.exists():
            self.trained(experiment)
            release_memory()
        files = [self._moment(checkpoint, step) for step in steps]
        moments = [dict(np.load(file)) for file in files]
        scores, predicted = (np.array([m[key] for m in moments]) for key in ("score", "predicted"))
        kept = None
        if stage.select == self.score_of(experiment):
            kept = np.load(self._moment(checkpoint, 0))["predicted"]
        return Trace(steps, scores, predicted, read_history(checkpoint), kept)

    def trained(self, experiment: Experiment) -> Trained:
        runner = experiment.runner(lambda _, stage: self._checkpoint(experiment, stage))
        runner.watch = partial(self._record, experiment)
        train_method(runner, any(stage.select for stage in runner.plan.stages))
        for stage in [each for each in runner.plan.stages if each.name in runner.trained]:
            if stage.select:
                self._record(experiment, stage, runner.predictor, runner.trained[stage.name], 0)
            self._checkpoint(experiment, stage).with_suffix(".done").touch()
        return runner.trained[runner.plan.method]

    def _solved(self, experiment: Experiment) -> Trace:
        """Of a model that took no steps. It takes seconds to make again, so nothing is kept."""
        scored = images_of(experiment.task.targets)
        found = experiment.predictor.probabilities(self.trained(experiment), scored)
        return Trace([0], np.zeros(1), found.argmax(axis=1)[None], [])

    def _record(
        self, experiment: Experiment, stage: Stage, predictor: Predictor, now: Trained, step: int
    ) -> None:
        """The images to score go in without their labels."""
        (score,) = predictor.evidence(now).scores([self.score_of(experiment)]).values()
        probabilities = predictor.probabilities(now, images_of(experiment.task.targets))
        file = self._moment(self._checkpoint(experiment, stage), step)
        with replacing(file, durable=False) as scratch:
            predicted = probabilities.argmax(axis=1).astype("int16")
            np.savez_compressed(scratch, score=score, predicted=predicted)

    def score_of(self, experiment: Experiment) -> str:
        return self.score or experiment.plan.usual_score

    def _settings(self, variant: Settings, task: Settings, seed: int) -> Settings:
        shared = _for_method(self.settings, variant.method)
        stages = shared.stages | variant.stages
        return Settings.of(shared, task, variant, seed=seed, stages=stages)

    def _checkpoint(self, experiment: Experiment, stage: Stage) -> Path:
        data = [experiment.task.summary(), experiment.backbone_digest, self.score_of(experiment)]
        digest = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]
        folder = self.out / "stages" / f"{experiment.request.short_name()}-{digest}"
        return folder / experiment.plan.checkpoint_name(stage)

    def _moment(self, checkpoint: Path, step: int) -> Path:
        return checkpoint.with_suffix("") / f"{step}.npz"


def study_folder(settings: Settings) -> Path:
    return Path(settings.out or "runs/table").expanduser()


def _for_method(settings: Settings, method: str) -> Settings:
    """A stored run's settings, less those that only its own method has."""
    if not settings.from_run:
        return settings
    stored, stages = settings.method, settings.stages
    own, other = (set(option_names(last_method(each))) for each in (stored, method))
    if stored.partition("+")[0] != method.partition("+")[0]:
        other = set()  # MCC's weight is not DANN's
    elif own <= other:
        return settings
    kept = {name: stages[name] for name in stages.keys() & {REFERENCE, method}}
    return settings.without(*own - other, "preset", "baseline").changed(stages=kept)
