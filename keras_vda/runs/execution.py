"""Takes a run through its stages and writes its results."""

import time
from pathlib import Path

import numpy as np

from keras_vda.auto.decision import POOR, Decision
from keras_vda.common import Config
from keras_vda.data.tasks import Task, images_of
from keras_vda.files import replacing
from keras_vda.reporting.outcome import Outcome, Snapshot, read_scores
from keras_vda.runs.auto import calibration_for, train_auto
from keras_vda.runs.costs import finetuning_minutes
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.planning import make_plan
from keras_vda.runs.results import snapshot, write_results
from keras_vda.training.plan import AUTO, REFERENCE, Plan, Stage
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import Settings


def execute(
    experiment: Experiment,
    plan: Plan,
    directory: RunDirectory,
    tensorboard: bool,
    shared_checkpoints: Path | None,
) -> None:
    started, config = time.monotonic(), directory.read_config()
    task, predictor = experiment.task, experiment.predictor
    reference = None if shared_checkpoints else _inherited_reference(experiment, config)

    def checkpoint(plan: Plan, stage: Stage) -> Path:
        if shared_checkpoints:
            return shared_checkpoints / plan.checkpoint_name(stage)
        return directory.checkpoints / f"{stage.name}.npz"

    runner = experiment.runner(checkpoint, plan)
    runner.log_dir = directory.tensorboard if tensorboard else None
    decision = train_method(runner, reference is None, experiment.request.has_predicted_labels())
    trained, final = runner.trained, runner.trained[plan.method]

    scored = images_of([*task.targets, *task.validation])
    adapted = reference = reference or snapshot(predictor, runner.train(REFERENCE), scored)
    if plan.method != REFERENCE:
        adapted = snapshot(predictor, final, scored)
    starting = None
    if plan.baseline and (start := plan.stages[-1].starts_from):
        starting = predictor.probabilities(trained[start], scored)
    history = [row for each in trained.values() for row in each.history]
    outcome = Outcome(task, adapted, reference, starting, history, decision, predictor.shares)
    for stage in plan.stages:
        if stage.name in (plan.baseline, plan.method) and trained[stage.name].selected_step == 0:
            setting = "select" if stage.name == plan.method else f"{stage.name}.select"
            outcome.remarks.append(
                f"No checkpoint of {stage.name} clearly outscored the earlier models by "
                f"{stage.select}, so the best of those takes its place. For its last step "
                f"instead, add --set {setting}=none."
            )
    if decision and decision.estimate < POOR and plan.recipe == "fast":
        outcome.remarks.append(_advice(task))

    _save_snapshot(directory.reference, reference)
    restored = 0 if shared_checkpoints else sum(each.restored_steps for each in trained.values())
    timing = {
        "resumed_from_step": restored or None,
        "seconds": round(time.monotonic() - started, 1),
    }
    write_results(directory, outcome, predictor, final, timing)


def train_method(
    runner: Runner, with_reference: bool = True, has_predicted_labels: bool = False
) -> Decision | None:
    """Afterwards the runner has the plan's method by its name. Returns what `auto` decided."""
    if runner.plan.method == AUTO:
        calibration = calibration_for(runner.plan)
        return train_auto(runner, calibration.unchecked() if has_predicted_labels else calibration)
    for name in [REFERENCE] * with_reference + [runner.plan.method]:
        runner.train(name)
    return None


def _advice(task: Task) -> str:
    data = task.training_data
    minutes = finetuning_minutes(
        make_plan(Settings(recipe="finetune")), len(data.source + data.target)
    )
    return (
        "With features this poor, --recipe finetune is likely to help on images such as stained "
        "cells, but not on photographs or where the classes differ only in fine detail. It would "
        f"take about {minutes} min on this machine."
    )


def _inherited_reference(experiment: Experiment, config: Config) -> Snapshot | None:
    earlier = experiment.earlier
    if not earlier or any(earlier.config[key] != config[key] for key in ("data", "recipe")):
        return None
    if earlier.config["source_val"] != config["source_val"]:
        return None
    if not earlier.directory.reference.exists():
        return None
    experiment.progress.note("The source-only result is that of the --baseline run")
    with np.load(earlier.directory.reference) as saved:
        return Snapshot(**saved, scores=read_scores(earlier.metrics, "source_only_"))


def _save_snapshot(file: Path, saved: Snapshot) -> None:
    with replacing(file) as scratch:
        np.savez(scratch, **{k: v for k, v in saved._asdict().items() if k != "scores"})
