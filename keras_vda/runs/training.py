"""From settings to a finished run directory."""

import hashlib
import json
import os
import platform
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

import keras

from keras_vda.common import Config
from keras_vda.data.features import weights_digest
from keras_vda.data.locations import cache_folder
from keras_vda.data.tasks import Task
from keras_vda.errors import InputError, abridged
from keras_vda.files import write_json
from keras_vda.methods import METHODS
from keras_vda.networks import BACKBONES, load_backbone
from keras_vda.networks.surgery import clone
from keras_vda.runs.directory import FORMAT_VERSION, RunDirectory
from keras_vda.runs.execution import execute
from keras_vda.runs.plan import NETWORK_SETTINGS, Plan, make_plan
from keras_vda.runs.progress import ConsoleProgress, Progress
from keras_vda.runs.request import DATA_SETTINGS, DataRequest
from keras_vda.runs.run import Run, load_run
from keras_vda.runs.stages import Trainer

DEFAULT_METHOD = "mcc"
# What `config.json` records besides settings.
RECORDS = ("format_version", "versions", "data", "backend", "backbone_digest", "baseline_digest")


def train(
    source: Any = None,
    target: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    tensorboard: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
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
        **settings: Any key of `config.json`, such as `method`, `recipe`, `task` or `steps`.
    """
    progress = progress or ConsoleProgress()
    settings = {key: value for key, value in settings.items() if key not in RECORDS}
    located = {key: settings.pop(key) for key in DATA_SETTINGS if key in settings}
    located = {key: value for key, value in located.items() if value is not None}
    request = DataRequest(source=source, target=target, **located)
    settings["method"] = str(settings.get("method") or DEFAULT_METHOD).lower()
    settings["recipe"] = str(settings.get("recipe") or request.default_recipe()).lower()
    earlier = _earlier_run(settings)
    given_backbone = _name_backbone(settings)

    plan = make_plan(settings, shorter_domain=1)  # checks the settings before any slow work
    progress.note(_headline(plan))
    task = request.load(cache_folder(cache_dir), progress)
    data = task.training_data
    plan = make_plan(settings, min(len(data.source), len(data.target)))
    _introduce(task, earlier, progress)

    config = _config(plan, request, task, earlier)
    directory = RunDirectory(Path(out or _default_out(plan, request, config)).expanduser())
    if overwrite and earlier and earlier.path.resolve() == directory.path.resolve():
        raise InputError("--overwrite would remove the --baseline run. Choose another --out.")
    if directory.holds(config, overwrite) and directory.finished:
        progress.note("This run is already finished; --overwrite trains it again.")
        return load_run(directory.path)

    progress.note(f"Writing to {directory.path}")
    backbone = load_backbone(given_backbone or plan.backbone, plan.image_size)
    _check_backbone(backbone, plan)
    config["backbone_digest"] = weights_digest(backbone)[:16]
    with directory.locked():
        if not directory.holds(config, overwrite):
            directory.clear()
        elif directory.finished:
            return load_run(directory.path)
        elif directory.read_config()["backbone_digest"] != config["backbone_digest"]:
            raise InputError(
                f"The weights of {plan.backbone} have changed since {directory.path} began. Choose "
                "another --out, or add --overwrite."
            )
        write_json(directory.config, config)
        trainer = Trainer(plan, data, backbone, cache_folder(cache_dir), progress)
        execute(trainer, task, directory, earlier, tensorboard)
        shutil.rmtree(directory.checkpoints)
    return load_run(directory.path)


def _earlier_run(settings: Config) -> Run | None:
    """The run that `baseline` names, whose network this one takes over."""
    baseline = settings.get("baseline")
    if not baseline or baseline in METHODS:
        return None
    if not Path(baseline).expanduser().is_dir():
        methods = ", ".join(name for name in METHODS if name != settings["method"])
        raise InputError(f"--baseline {baseline} is neither a run directory nor one of {methods}.")
    run = load_run(baseline)
    settings["baseline"] = str(run.path.resolve())
    for key in NETWORK_SETTINGS:
        value = settings.setdefault(key, run.config[key])
        if key != "backbone" and value != run.config[key]:
            raise InputError(f"The --baseline run has {key} {run.config[key]}, not {value}.")
    if not isinstance(settings["backbone"], keras.Model):
        _name_backbone(settings)
        if settings["backbone"] != run.config["backbone"]:
            raise InputError(f"The --baseline run has the backbone {run.config['backbone']}.")
    return run


def _name_backbone(settings: Config) -> keras.Model | None:
    """Put a lasting name in `settings`, and return a copy of the backbone if it is a model."""
    backbone = settings.get("backbone")
    if isinstance(backbone, keras.Model):
        settings["backbone"] = f"(a Keras model with the weights {weights_digest(backbone)[:16]})"
        return clone(backbone)
    if backbone is not None:
        path = Path(str(backbone)).expanduser()
        is_local = str(backbone).lower() not in BACKBONES and path.exists()
        settings["backbone"] = str(path.resolve() if is_local else backbone)
    return None


def _check_backbone(backbone: keras.Model, plan: Plan) -> None:
    shapes = [tuple(x.shape[1:]) for x in backbone.inputs]
    wanted = (plan.image_size, plan.image_size, 3)
    fits = len(shapes) == 1 and len(shapes[0]) == 3
    if not fits or any(side not in (None, n) for side, n in zip(shapes[0], wanted, strict=True)):
        raise InputError(
            f"The backbone takes inputs of shape {abridged(shapes)}, but the images have the shape "
            f"{wanted}. Set --image-size to match."
        )


def _headline(plan: Plan) -> str:
    backbone = "frozen" if plan.stages[-1].frozen else "trained"
    return (
        f"{plan.method}, {plan.recipe} recipe: {backbone} {plan.backbone} at {plan.image_size} px, "
        f"on {keras.backend.backend()}"
    )


def _introduce(task: Task, earlier: Run | None, progress: Progress) -> None:
    data = task.training_data
    progress.note(
        f"{len(data.source)} source images in {data.num_classes} classes, "
        f"{len(data.target)} target images"
    )
    for warning in task.warnings():
        progress.warn(warning)
    if earlier and earlier.class_names != task.class_names:
        odd = sorted(set(earlier.class_names) ^ set(task.class_names))
        raise InputError(f"The --baseline run has other classes: {abridged(odd) or 'their order'}.")


def _config(plan: Plan, request: DataRequest, task: Task, earlier: Run | None) -> Config:
    backend = keras.backend.backend()
    versions = {name: metadata.version(name) for name in ("keras-vda", "keras", "keras-hub")}
    versions |= {backend: __import__(backend).__version__, "python": platform.python_version()}
    config = {"format_version": FORMAT_VERSION, **request.settings(), **plan.settings()}
    config |= {"backend": backend, "data": task.summary(), "versions": versions}
    if earlier:
        config["baseline_digest"] = weights_digest(earlier.model)[:16]
    return json.loads(json.dumps(config, default=lambda number: number.item()))


def _default_out(plan: Plan, request: DataRequest, config: Config) -> Path:
    """The same for the same command, so that repeating it resumes."""
    identity = {key: value for key, value in config.items() if key not in ("versions", "strict")}
    tag = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:6]
    return Path("runs", f"{request.short_name()}-{plan.method}-{tag}")
