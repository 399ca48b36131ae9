"""Takes a run through its stages and writes its results."""

import time
from pathlib import Path

import numpy as np

from keras_vda.auto.decision import Decision
from keras_vda.auto.pipeline import AUTO, run_auto
from keras_vda.common import Array, Config
from keras_vda.data.tasks import Images, images_of
from keras_vda.files import replacing, write_atomically, write_csv, write_json
from keras_vda.reporting.outcome import Outcome, Snapshot, read_scores
from keras_vda.runs.directory import FORMAT_VERSION, PREDICTION_COLUMNS, RunDirectory
from keras_vda.runs.experiment import Experiment
from keras_vda.training.ensemble import Trained, assemble
from keras_vda.training.plan import REFERENCE, Plan, Stage
from keras_vda.training.runner import Runner

EMBEDDED_IMAGES = 300  # of each side, for the report's map


def execute(
    experiment: Experiment,
    plan: Plan,
    directory: RunDirectory,
    tensorboard: bool,
    shared_checkpoints: Path | None,
) -> None:
    from keras_vda.reporting.page import render_report  # matplotlib is slow to import

    started, config, last = time.monotonic(), directory.read_config(), plan.stages[-1]
    task, predictor = experiment.task, experiment.predictor
    reference = None if shared_checkpoints else _inherited_reference(experiment, config)

    def checkpoint(plan: Plan, stage: Stage) -> Path:
        if shared_checkpoints:
            return shared_checkpoints / plan.checkpoint_name(stage)
        return directory.checkpoints / f"{stage.name}.npz"

    runner = experiment.runner(checkpoint, plan)
    runner.log_dir = directory.tensorboard if tensorboard else None
    decision = run_stages(runner, with_reference=reference is None)
    trained = runner.trained

    scored = images_of([*task.targets, *task.validation])
    adapted = reference = reference or _snapshot(experiment, trained[REFERENCE], scored)
    if last.name != REFERENCE:
        unadapted = reference.probabilities[: sum(map(len, task.targets))]
        adapted = _snapshot(experiment, trained[last.name], scored, unadapted)
    starting = None
    if plan.baseline and last.starts_from:
        starting = predictor.probabilities(trained[last.starts_from], scored)
    history = [row for each in trained.values() for row in each.history]
    outcome = Outcome(task, adapted, reference, starting, history, decision)

    with replacing(directory.model) as scratch:
        assemble(trained[last.name].members, plan.image_size).save(scratch)
    write_atomically(directory.classes, "".join(f"{name}\n" for name in outcome.outputs))
    write_csv(directory.predictions, [PREDICTION_COLUMNS, *outcome.predictions()])
    write_csv(directory.history, _table(history))
    _save_snapshot(directory.reference, reference)
    metrics = {"format_version": FORMAT_VERSION, **outcome.metrics()}
    restored = 0 if shared_checkpoints else sum(each.restored_steps for each in trained.values())
    metrics |= {
        "selected_step": trained[last.name].selected_step,
        "resumed_from_step": restored or None,
        "features_computed": experiment.features.computed,
        "seconds": round(time.monotonic() - started, 1),
    }
    write_atomically(directory.report, render_report(outcome, metrics, config))
    write_json(directory.metrics, metrics)


def run_stages(runner: Runner, with_reference: bool = False) -> Decision | None:
    """Train the last stage and all that it needs. Returns what `auto` decided, if it ran."""
    if with_reference:
        runner.train(REFERENCE)
    if runner.plan.method == AUTO:
        return run_auto(runner)
    runner.train(runner.plan.stages[-1].name)
    return None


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


def _snapshot(
    experiment: Experiment, trained: Trained, scored: Images, unadapted: Array | None = None
) -> Snapshot:
    # Content order is as good as random, so the first rows are a fair sample.
    predictor, data = experiment.predictor, experiment.task.training_data
    sides = (data.source, data.target)
    source, target = (side.take(range(min(len(side), EMBEDDED_IMAGES))) for side in sides)
    embeddings: list[Array] = np.split(predictor.embedding(trained, source + target), [len(source)])
    probabilities = predictor.probabilities(trained, scored)
    scores = predictor.evidence(trained, unadapted).scores()
    return Snapshot(probabilities, embeddings[0], embeddings[1], scores)


def _save_snapshot(file: Path, snapshot: Snapshot) -> None:
    with replacing(file) as scratch:
        np.savez(scratch, **{k: v for k, v in snapshot._asdict().items() if k != "scores"})


def _table(rows: list[Config]) -> list[list[object]]:
    columns = list(dict.fromkeys(["stage", "step", "loss", *(key for row in rows for key in row)]))
    return [[*columns], *([row.get(column, "") for column in columns] for row in rows)]
