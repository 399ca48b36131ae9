"""From settings to a finished run directory."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from keras_vda.common import Config
from keras_vda.distribution.feeding import check_divisible, refuse_distributed_torch
from keras_vda.distribution.team import active_team, teamed
from keras_vda.errors import InputError
from keras_vda.files import write_json
from keras_vda.runs.directory import RunDirectory
from keras_vda.runs.execution import execute
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.plan import Plan
from keras_vda.runs.progress import ConsoleProgress, Progress
from keras_vda.runs.run import Run, load_run


def train(
    source: Any = None,
    target: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    tensorboard: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    devices: int | str | None = None,
    **settings: Any,
) -> Run:
    """Adapt a classifier from `source` to `target`, as `keras-vda train` does.

    Args:
        source: A labelled domain, or a list of them: a folder, list, manifest or `tfds:` address,
            or images in memory in any form that `vda.pair` takes.
        target: Likewise, with or without labels.
        out: The run directory. An unfinished run there goes on; a finished one is returned.
        overwrite: Replace the run in `out`.
        tensorboard: Also log the history for TensorBoard.
        cache_dir: Where features are kept.
        progress: Where messages go; `Progress()` silences them.
        devices: Divide each batch among this many of the machine's devices, or `"all"`.
        **settings: Any key of `config.json`, such as `method`, `recipe`, `task` or `steps`.
    """
    settings |= {"source": source, "target": target}
    if out and not (overwrite or settings.get("method")) and _holds_mcc(Path(out).expanduser()):
        settings["method"] = "mcc"
    refuse_distributed_torch()
    with teamed(devices):
        experiment = Experiment(settings, cache_dir, progress or ConsoleProgress())
        if team := active_team():
            for stage in experiment.draft.stages:
                check_divisible(stage.batch_size, team.engine.devices)
        plan = experiment.plan
        if team:
            experiment.progress.note(f"Dividing each batch among {team.describe()}")
        out = out or default_out(experiment, plan.method, experiment.config(plan))
        return carry_out(experiment, plan, Path(out).expanduser(), overwrite, tensorboard)


def carry_out(
    experiment: Experiment,
    plan: Plan,
    out: Path,
    overwrite: bool = False,
    tensorboard: bool = False,
    shared_checkpoints: Path | None = None,
) -> Run:
    """Bring the run of `plan` in `out` to its end.

    Args:
        shared_checkpoints: A folder where other runs of the experiment may have left its stages.
    """
    directory, config = RunDirectory(out), experiment.config(plan)
    earlier, progress = experiment.earlier, experiment.progress
    if overwrite and earlier and earlier.path.resolve() == out.resolve():
        raise InputError("--overwrite would remove the --baseline run. Choose another --out.")
    if directory.holds(config, overwrite) and directory.finished:
        if not shared_checkpoints:
            progress.note(
                f"This run is already finished; --method {plan.method} --overwrite trains it again."
            )
        return load_run(out)

    progress.note(f"Writing to {out}")
    config["backbone_digest"] = experiment.backbone_digest
    with directory.locked():
        if not directory.holds(config, overwrite):
            directory.clear()
        elif directory.finished:
            return load_run(out)
        elif directory.read_config()["backbone_digest"] != config["backbone_digest"]:
            raise InputError(
                f"The weights of {plan.backbone} have changed since {out} began. Choose another "
                "--out, or add --overwrite."
            )
        write_json(directory.config, config)
        execute(experiment, plan, directory, tensorboard, shared_checkpoints)
        shutil.rmtree(directory.checkpoints, ignore_errors=True)
    return load_run(out)


def _holds_mcc(out: Path) -> bool:
    """A command without a method goes on with an MCC run, since it may have begun it."""
    directory = RunDirectory(out)
    return directory.config.exists() and directory.read_config().get("method") == "mcc"


def default_out(experiment: Experiment, title: str, config: Config) -> Path:
    """The same for the same command, so that repeating it resumes."""
    identity = {key: value for key, value in config.items() if key not in ("versions", "strict")}
    tag = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:6]
    return Path("runs", f"{experiment.request.short_name()}-{title}-{tag}")
