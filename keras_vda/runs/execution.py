"""Takes a run through its stages and writes its results."""

import time
from pathlib import Path

import numpy as np

from keras_vda.auto.backbone import finetuning_minutes
from keras_vda.auto.decision import POOR, Decision
from keras_vda.auto.pipeline import AUTO, calibration_for, run_auto
from keras_vda.common import Config
from keras_vda.data.tasks import Task, images_of
from keras_vda.files import replacing
from keras_vda.reporting.outcome import Outcome, Snapshot, read_scores
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.planning import make_plan
from keras_vda.runs.results import snapshot, write_results
from keras_vda.training.plan import REFERENCE, Plan, Stage
from keras_vda.training.runner import Runner
from keras_vda_launcher.settings import Settings


def execute(
    experiment: Experiment,
    plan: Plan,
    directory: RunDirectory,
    tensorboard: bool,
    shared_checkpoints: Path | None,
) -> None:
    started, config, last = time.monotonic(), directory.read_config(), plan.stages[-1]
    task, predictor = experiment.task, experiment.predictor
    reference = None if shared_checkpoints else _inherited_reference(experiment, config)

    def checkpoint(plan: Plan, stage: Stage) -> Path:
        if shared_checkpoints:
            return shared_checkpoints / plan.checkpoint_name(stage)
        return directory.checkpoints / f"{stage.name}.npz"

    runner = experiment.runner(checkpoint, plan)
    runner.log_dir = directory.tensorboard if tensorboard else None
    if reference is None and plan.method != AUTO:  # which may bring its own
        runner.train(REFERENCE)
    decision = run_stages(runner, experiment.request.has_predicted_labels())
    trained = runner.trained

    scored = images_of([*task.targets, *task.validation])
    adapted = reference = reference or snapshot(predictor, runner.train(REFERENCE), scored)
    if last.name != REFERENCE:
        adapted = snapshot(predictor, trained[last.name], scored)
    starting = None
    if plan.baseline and last.starts_from:
        starting = predictor.probabilities(trained[last.starts_from], scored)
    history = [row for each in trained.values() for row in each.history]
    outcome = Outcome(task, adapted, reference, starting, history, decision, predictor.shares)
    if trained[last.name].selected_step == 0:
        earlier = REFERENCE + " and its starting model" * bool(plan.baseline)
        outcome.remarks.append(
            f"No checkpoint of {last.name} clearly outscored {earlier} by {last.select}, so the "
            "run keeps the earlier model. For the last step instead, add --set select=none."
        )
    if decision and decision.estimate < POOR and plan.recipe == "fast":
        outcome.remarks.append(_advice(task))

    _save_snapshot(directory.reference, reference)
    restored = 0 if shared_checkpoints else sum(each.restored_steps for each in trained.values())
    timing = {
        "resumed_from_step": restored or None,
        "seconds": round(time.monotonic() - started, 1),
    }
    write_results(directory, outcome, predictor, trained[last.name], timing)


def run_stages(runner: Runner, has_predicted_labels: bool = False) -> Decision | None:
    """Train the last stage and all that it needs. Returns what `auto` decided, if it ran."""
    if runner.plan.method == AUTO:
        calibration = calibration_for(runner.plan)
        return run_auto(runner, calibration.unchecked() if has_predicted_labels else calibration)
    runner.train(runner.plan.stages[-1].name)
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
