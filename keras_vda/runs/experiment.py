"""Settings checked and data read: what a run, or each of a search's many runs, starts from."""

import json
import os
import platform
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import keras

from keras_vda.common import Config
from keras_vda.data.features import FeatureStore, architecture_digest, weights_digest
from keras_vda.data.locations import cache_folder
from keras_vda.data.tasks import Task
from keras_vda.errors import InputError, abridged
from keras_vda.hardware import device_name, unused_gpu
from keras_vda.methods.registry import is_method, method_arguments
from keras_vda.networks import BACKBONES, load_backbone
from keras_vda.networks.lambdas import check_loadable
from keras_vda.networks.surgery import clone
from keras_vda.runs.directory import DERIVED, FORMAT_VERSION
from keras_vda.runs.plan import AUTO, NETWORK_SETTINGS, Plan, make_plan
from keras_vda.runs.progress import Progress
from keras_vda.runs.request import DATA_SETTINGS, DataRequest
from keras_vda.runs.run import Run, load_run
from keras_vda.runs.scaling import record_scales
from keras_vda.runs.stages import Trainer

DEFAULT_METHOD = AUTO
# What `config.json` records besides settings.
RECORDS = ("format_version", "versions", "data", "backend", "baseline_digest", *DERIVED)


class Experiment:
    """Refuses bad settings at once. The images and the backbone are read when first needed.

    Args:
        settings: Any keys of `config.json`.
        cache_dir: Where features are kept.
        progress: Where messages go.

    Attributes:
        draft: The plan as far as it can be known without the data.
        earlier: The run that `baseline` names, if it names one.
    """

    def __init__(
        self, settings: Config, cache_dir: str | os.PathLike[str] | None, progress: Progress
    ) -> None:
        self.cache_dir, self.progress = cache_folder(cache_dir), progress
        self.features = FeatureStore(self.cache_dir / "features")
        if "format_version" in settings:
            settings = {"precision": "float32"} | settings
        settings = {key: value for key, value in settings.items() if key not in RECORDS}
        located = {key: settings.pop(key) for key in DATA_SETTINGS if key in settings}
        self.request = DataRequest(**{k: v for k, v in located.items() if v is not None})
        method = settings.get("method") or _implied_method(settings)
        settings["method"] = str(method).lower().replace(" ", "")
        settings["recipe"] = str(settings.get("recipe") or self.request.default_recipe()).lower()
        self.earlier = _earlier_run(settings)
        self.given_backbone = _name_backbone(settings)
        self.settings = settings
        self.draft = make_plan(settings, 1, self.request.benchmark_keys())

    def borrow_from(self, other: "Experiment") -> None:
        """Take over the images and the backbone that `other` has read, where they are the same."""
        shared = ["task"] * (self.request == other.request)
        if all(
            getattr(self.draft, k) == getattr(other.draft, k) for k in ("backbone", "image_size")
        ):
            shared += ["backbone", "backbone_digest", "features"]
        vars(self).update({name: vars(other)[name] for name in shared if name in vars(other)})

    @cached_property
    def task(self) -> Task:
        self.progress.note(_headline(self.draft))
        if advice := unused_gpu():
            self.progress.warn(advice)
        task = self.request.load(self.cache_dir, self.progress)
        _introduce(task, self.earlier, self.progress)
        return task

    @cached_property
    def plan(self) -> Plan:
        data = self.task.training_data
        plan = make_plan(
            self.settings, min(len(data.source), len(data.target)), self.request.benchmark_keys()
        )
        if plan.source_val and not data.holding_out(plan.source_val).held_out:
            raise InputError("With one image in each class, none can be held out for --source-val.")
        return plan

    @cached_property
    def backbone(self) -> keras.Model:
        backbone = load_backbone(self.given_backbone or self.draft.backbone, self.draft.image_size)
        _check_backbone(backbone, self.draft)
        return backbone

    @cached_property
    def backbone_digest(self) -> str:
        return weights_digest(self.backbone)[:16]

    @cached_property
    def trainer(self) -> Trainer:
        data = self.task.training_data.holding_out(self.plan.source_val)
        trainer = Trainer(self.plan, data, self.backbone, self.features, self.progress)
        if self.earlier:
            trainer.adopt_baseline(self.earlier.model)
        return trainer

    def config(self, plan: Plan) -> Config:
        """The content of `config.json`, but for what is `derived`."""
        backend = keras.backend.backend()
        versions = {name: metadata.version(name) for name in ("keras-vda", "keras", "keras-hub")}
        versions |= {backend: __import__(backend).__version__, "python": platform.python_version()}
        config = {"format_version": FORMAT_VERSION, **self.request.settings(), **plan.settings()}
        config |= {"backend": backend, "data": self.task.summary(), "versions": versions}
        if self.earlier and plan.baseline:
            config["baseline_digest"] = weights_digest(self.earlier.model)[:16]
        return plain(config)

    def derived(self) -> Config:
        """What a run records besides, for `predict` and for the command's repetition."""
        record = {
            "backbone_digest": self.backbone_digest,
            "pixel_scales": record_scales(self.task),
            "class_numbers": self.task.class_numbers,
        }
        if self.has_own_backbone:
            record["architecture_digest"] = architecture_digest(self.backbone)[:16]
        return plain(record)

    @property
    def has_own_backbone(self) -> bool:
        path = Path(self.draft.backbone)
        return self.given_backbone is not None or (path.is_absolute() and path.exists())


def plain(content: Any) -> Any:
    """As it would come back from a JSON file."""
    return json.loads(json.dumps(content, default=lambda number: number.item()))


def _implied_method(settings: Config) -> str:
    """Settings of MCC's own ask for MCC."""
    own = any(settings.get(key) is not None for key in ("preset", *method_arguments("mcc")))
    return "mcc" if own else DEFAULT_METHOD


def _earlier_run(settings: Config) -> Run | None:
    """The run that `baseline` names, whose network this one takes over."""
    baseline = settings.get("baseline")
    if not baseline or is_method(baseline):
        return None
    if not Path(baseline).expanduser().is_dir():
        raise InputError(f"--baseline {baseline} is neither a run directory nor a method like mcc.")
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
    check_loadable(backbone)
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
        f"on {device_name()} with {keras.backend.backend()}"
        + f" in {plan.precision}"
        * (plan.precision != "float32")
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
