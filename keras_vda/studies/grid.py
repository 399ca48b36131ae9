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
from keras_vda.data.tasks import Images, Task, images_of
from keras_vda.errors import InputError
from keras_vda.files import replacing
from keras_vda.reporting.metrics import task_accuracy
from keras_vda.runs.auto import Auto
from keras_vda.runs.checkpoints import read_history
from keras_vda.runs.ensemble import Member
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.memory import release_memory
from keras_vda.runs.plan import AUTO, REFERENCE, Stage, setting_names
from keras_vda.runs.progress import Progress
from keras_vda.runs.stages import Trained, Trainer
from keras_vda.runs.stepping import candidate_steps


class Variant(NamedTuple):
    """A row of a table."""

    label: str
    settings: Config  # `method`, and whatever else sets it apart


class Trace(NamedTuple):
    """One stage at each of its candidate checkpoints."""

    steps: list[int]
    scores: Array  # the label-free one
    predicted: Array  # (checkpoints, scored images)
    history: list[Config]

    def accuracies(self, task: Task, rows: slice = slice(None)) -> Array:
        labels = task.labels(task.targets)[rows]
        return np.array([task_accuracy(task, labels, each[rows]) for each in self.predicted])

    @property
    def chosen(self) -> int:
        """The checkpoint that `--select` would keep: the last of the best."""
        return len(self.scores) - 1 - int(np.argmax(self.scores[::-1]))


class Grid:
    """Holds one task's images and one backbone at a time, so go through it task by task.

    Args:
        out: The study's directory.
        settings: What all variants share, as in `vda.train`.
        score: The label-free score to record.
    """

    def __init__(
        self, out: Path, settings: Config, score: str, cache_dir: str | None, progress: Progress
    ) -> None:
        self.out, self.settings, self.score = out, settings, score
        self.cache_dir, self.progress = cache_dir, progress
        self._latest: Experiment | None = None

    def check(self, variants: Iterable[Variant], task: Config) -> None:
        """Refuse bad settings before any training."""
        for variant in variants:
            experiment = Experiment(self._settings(variant, task, 0), self.cache_dir, Progress())
            experiment.draft.check_can_score(self.score)
            if experiment.earlier or any(stage.select for stage in experiment.draft.stages):
                raise InputError("A table selects, and trains FixBi's starting model, by itself.")

    def experiment(self, variant: Variant, task: Config, seed: int) -> Experiment:
        experiment = Experiment(self._settings(variant, task, seed), self.cache_dir, self.progress)
        if self._latest:
            experiment.borrow_from(self._latest)
        if not (experiment.task.labels(experiment.task.targets) >= 0).any():
            raise InputError("Tables and figures show accuracy, so the target needs labels.")
        self._latest = experiment
        return experiment

    def trace(self, experiment: Experiment) -> Trace:
        """Of the experiment's last stage, which is trained first unless that has been done."""
        stage = experiment.plan.stages[-1]
        checkpoint, steps = self._checkpoint(experiment, stage), candidate_steps(stage.steps)
        done = checkpoint.with_suffix(".done")
        if not done.exists():
            self.trained(experiment)
            release_memory()
        files = [self._moment(checkpoint, step) for step in steps]
        moments = [dict(np.load(file)) for file in files]
        scores, predicted = (np.array([m[key] for m in moments]) for key in ("score", "predicted"))
        return Trace(steps, scores, predicted, read_history(checkpoint))

    def trained(self, experiment: Experiment) -> Trained:
        plan, trained, fit = experiment.plan, None, partial(self._fit, experiment)
        if plan.method == AUTO:
            auto = Auto(experiment.trainer, fit)
            auto.carry_out()
            return auto.trained[AUTO]
        for stage in plan.lineage(plan.stages[-1]):
            trained = fit(experiment.trainer, stage, trained.members[0] if trained else None)
        assert trained is not None
        return trained

    def _fit(
        self, experiment: Experiment, trainer: Trainer, stage: Stage, start: Member | None
    ) -> Trained:
        checkpoint = self._checkpoint(experiment, stage)
        watch = partial(self._record, trainer, images_of(experiment.task.targets), checkpoint)
        trained = trainer.train(stage, start, checkpoint, watch=watch)
        checkpoint.with_suffix(".done").touch()
        return trained

    def _record(
        self, trainer: Trainer, scored: Images, checkpoint: Path, step: int, now: Trained
    ) -> None:
        """The images to score go in without their labels."""
        score = trainer.evidence(now).scores([self.score])[self.score]
        predicted = trainer.probabilities(now, scored).argmax(axis=1).astype("int16")
        with replacing(self._moment(checkpoint, step), durable=False) as scratch:
            np.savez_compressed(scratch, score=score, predicted=predicted)

    def _settings(self, variant: Variant, task: Config, seed: int) -> Config:
        shared = _for_method(self.settings, variant.settings["method"])
        stages = shared.get("stages") or {}
        settings = shared | task | variant.settings | {"seed": seed}
        return settings | {"stages": stages | variant.settings.get("stages", {})}

    def _checkpoint(self, experiment: Experiment, stage: Stage) -> Path:
        data = [experiment.task.summary(), experiment.backbone_digest, self.score]
        digest = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]
        folder = self.out / "stages" / f"{experiment.request.short_name()}-{digest}"
        return folder / experiment.plan.checkpoint_name(stage)

    def _moment(self, checkpoint: Path, step: int) -> Path:
        return checkpoint.with_suffix("") / f"{step}.npz"


def _for_method(settings: Config, method: str) -> Config:
    """A stored run's settings, less those that only its own method has."""
    stored = settings.get("method")
    if "format_version" not in settings or not stored:
        return settings
    if stored.partition("+")[0] == method.partition("+")[0] and (
        stored == AUTO or set(setting_names(stored)) <= set(setting_names(method))
    ):
        return settings
    stages = settings.get("stages") or {}
    if stored == AUTO and "steps" in stages.get(REFERENCE, {}):  # its last stage is longer
        settings = settings | {"steps": stages[REFERENCE]["steps"]}
    own, other = (
        set(setting_names(REFERENCE if each == AUTO else each)) for each in (stored, method)
    )
    dropped = own - other | {"preset", "baseline"}
    kept = {key: value for key, value in settings.items() if key not in dropped}
    return kept | {"stages": {name: stages[name] for name in stages.keys() & {REFERENCE, method}}}
