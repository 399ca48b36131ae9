"""Takes a run through its stages and writes its results."""

import io
import time
from pathlib import Path

import numpy as np

from keras_vda.common import Array, Config
from keras_vda.data.tasks import Images, Task, images_of
from keras_vda.files import replacing, write_atomically, write_csv, write_json
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.runs.directory import FORMAT_VERSION, RunDirectory
from keras_vda.runs.ensemble import assemble, first_member
from keras_vda.runs.run import Run
from keras_vda.runs.stages import Trained, Trainer

EMBEDDED_IMAGES = 300  # of each side, for the report's map


def execute(
    trainer: Trainer, task: Task, directory: RunDirectory, earlier: Run | None, tensorboard: bool
) -> None:
    from keras_vda.reporting.page import render_report  # matplotlib is slow to import

    started, plan, config = time.monotonic(), trainer.plan, directory.read_config()
    last = plan.stages[-1]
    trained: dict[str, Trained] = {}
    reference = None
    if earlier:
        trained["baseline"] = Trained([first_member(earlier.model)], last.frozen)
        if earlier.config["data"] == config["data"] and earlier.config["recipe"] == plan.recipe:
            trainer.progress.note("The source-only result is that of the --baseline run")
            reference = _load_snapshot(earlier.directory.reference)

    for stage in plan.stages if reference is None else [last]:
        start = trained[stage.starts_from].members[0] if stage.starts_from else None
        checkpoint = directory.checkpoints / f"{stage.name}.npz"
        log_dir = directory.tensorboard / stage.name if tensorboard else None
        trained[stage.name] = trainer.train(stage, start, checkpoint, log_dir)

    scored = images_of([*task.targets, *task.validation])
    adapted = _snapshot(trainer, trained[last.name], scored)
    if reference is None:
        same = plan.reference is last
        reference = adapted if same else _snapshot(trainer, trained[plan.reference.name], scored)
    starting = None
    if plan.baseline and last.starts_from:
        starting = trainer.probabilities(trained[last.starts_from], scored)
    history = [row for each in trained.values() for row in each.history]
    outcome = Outcome(task, adapted, reference, starting, history)

    with replacing(directory.model) as scratch:
        assemble(trained[last.name].members, plan.image_size).save(scratch)
    write_atomically(directory.classes, "".join(f"{name}\n" for name in task.class_names))
    write_csv(directory.predictions, [("path", "label", "confidence"), *outcome.predictions()])
    write_csv(directory.history, _table(history))
    _save_snapshot(directory.reference, reference)
    metrics = {"format_version": FORMAT_VERSION, **outcome.metrics()}
    metrics |= {
        "resumed_from_step": sum(each.restored_steps for each in trained.values()) or None,
        "features_computed": trainer.features_computed,
        "seconds": round(time.monotonic() - started, 1),
    }
    write_atomically(directory.report, render_report(outcome, metrics, config))
    write_json(directory.metrics, metrics)


def _snapshot(trainer: Trainer, trained: Trained, scored: Images) -> Snapshot:
    # Content order is as good as random, so the first rows are a fair sample.
    sides = (trainer.data.source, trainer.data.target)
    source, target = (side.take(range(min(len(side), EMBEDDED_IMAGES))) for side in sides)
    embeddings: list[Array] = np.split(trainer.embedding(trained, source + target), [len(source)])
    return Snapshot(trainer.probabilities(trained, scored), *embeddings)


def _save_snapshot(file: Path, snapshot: Snapshot) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, **snapshot._asdict())
    write_atomically(file, content.getvalue())


def _load_snapshot(file: Path) -> Snapshot | None:
    if not file.exists():
        return None
    with np.load(file) as saved:
        return Snapshot(**saved)


def _table(rows: list[Config]) -> list[list[object]]:
    columns = list(dict.fromkeys(["stage", "step", "loss", *(key for row in rows for key in row)]))
    return [[*columns], *([row.get(column, "") for column in columns] for row in rows)]
