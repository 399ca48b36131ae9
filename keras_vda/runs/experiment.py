"""Settings checked and data read: what a run, or each of a search's many runs, starts from."""

import json
import platform
from collections.abc import Callable
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import keras

from keras_vda.common import Config
from keras_vda.data.cache.features import FeatureStore, architecture_digest, weights_digest
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.tasks import Task
from keras_vda.errors import InputError, abridged
from keras_vda.hardware import device_name, machine, unused_gpu
from keras_vda.methods.registry import is_method
from keras_vda.networks import hub, load_backbone
from keras_vda.networks.backbones import IMAGE_TEXT, LOW_RESOLUTION, named_parts
from keras_vda.networks.lambdas import check_loadable
from keras_vda.networks.surgery import clone
from keras_vda.runs.auto import closed_auto
from keras_vda.runs.configs import FORMAT_VERSION
from keras_vda.runs.costs import addresses_of, costs
from keras_vda.runs.planning import make_plan
from keras_vda.runs.request import DataRequest
from keras_vda.runs.scaling import record_scales
from keras_vda.runs.stored import StoredRun
from keras_vda.training.ensemble import Trained, members_in
from keras_vda.training.extraction import Extractor
from keras_vda.training.inference import Predictor
from keras_vda.training.plan import AUTO, EARLIER_RUN, Plan, Stage
from keras_vda.training.progress import Progress
from keras_vda.training.runner import Runner
from keras_vda_launcher.locations import cache_folder
from keras_vda_launcher.settings import NETWORK, Settings, StageSettings


class Experiment:
    """Refuses bad settings at once. The images and the backbone are read when first needed.

    Attributes:
        draft: The plan, but for the lengths that depend on the data.
        earlier: The run that `baseline` names, if it names one.
        given_backbone: A copy of the backbone, if it was given as a model.
    """

    def __init__(self, settings: Settings, progress: Progress) -> None:
        self.cache_dir, self.progress = cache_folder(settings.cache_dir), progress
        self.features = FeatureStore(self.cache_dir / "features")
        self.request = DataRequest.checked(settings)
        if "recipe" not in settings.given:
            settings = settings.changed(recipe=self.request.default_recipe())
        self.earlier = _earlier_run(settings)
        if self.earlier:
            settings = _like_earlier(settings, self.earlier)
        is_model = isinstance(settings.backbone, keras.Model)
        self.given_backbone = clone(settings.backbone) if is_model else None
        if "backbone" in settings.given:
            settings = settings.changed(backbone=lasting_name(settings.backbone))
        self.draft = make_plan(settings, self.request.benchmark_keys())
        self._warnings: list[str] = []
        if self.request.has_predicted_labels():
            self._warnings.append(
                "The source's labels are a model's predictions, so this run inherits its errors "
                "and cannot estimate its accuracy. `keras-vda adapt` takes a run to new images."
            )
        if settings.descriptions and not (
            settings.method == AUTO and IMAGE_TEXT in named_parts(self.draft.backbone)
        ):
            self._warnings.append(
                f"--descriptions is only for auto with {IMAGE_TEXT}. No other model learns it."
            )
        if not self.draft.stages and (
            idle := sorted(settings.given & StageSettings.about().keys())
        ):
            self._warnings.append(
                f"With this recipe auto takes no steps, and ignores {abridged(idle)}."
            )

    def borrow_from(self, other: "Experiment") -> None:
        """Take over the images and the backbone that `other` has read, where they are the same."""
        shared = ["task"] * (self.request == other.request and not self.request.target_labels)
        if all(
            getattr(self.draft, k) == getattr(other.draft, k) for k in ("backbone", "image_size")
        ):
            shared += ["backbone", "features"]
        vars(self).update({name: vars(other)[name] for name in shared if name in vars(other)})

    @cached_property
    def task(self) -> Task:
        self.progress.note(_headline(self.draft))
        for warning in filter(None, [*self._warnings, unused_gpu()]):
            self.progress.warn(warning)
        task = self.request.load(self.cache_dir, self.progress, self.draft.closed_set)
        _introduce(task, self.earlier, self.progress)
        return task

    @cached_property
    def plan(self) -> Plan:
        data = self.task.training_data
        plan = self.draft.sized(min(len(data.source), len(data.target)))
        if plan.source_val and not data.holding_out(plan.source_val).held_out:
            raise InputError("With one image in each class, none can be held out for --source-val.")
        return plan

    def announce_costs(self, plan: Plan | None = None) -> None:
        plan, data = plan or self.plan, self.task.training_data
        if plan.method == AUTO and plan.frozen:
            for note in costs(plan, len(data.source + data.target)):
                self.progress.note(note)
            for address in addresses_of(plan):  # so that none fails after the work has begun
                hub.fetch(address)

    @cached_property
    def backbone(self) -> keras.Model:
        backbone = load_backbone(self.given_backbone or self.draft.backbone, self.draft.image_size)
        _check_backbone(backbone, self.draft)
        return backbone

    @property
    def backbone_digest(self) -> str:
        return self.features.digest(self.backbone)[:16]

    @cached_property
    def predictor(self) -> Predictor:
        extractor = Extractor(self.plan, self.backbone, self.features, self.progress)
        data = self.task.training_data.holding_out(self.plan.source_val)
        return Predictor(extractor, data, closed_auto)

    def default_predictor(self) -> Predictor:
        """With the backbone that `auto` has by default, which sees more than a named method's."""
        plan = make_plan(Settings(method=AUTO, recipe="fast", seed=self.plan.seed))
        self.progress.note(f"Labelling the target with auto and {plan.backbone}, to judge by")
        self.announce_costs(plan)
        extractor = Extractor(plan, load_backbone(plan.backbone), self.features, self.progress)
        return Predictor(extractor, self.task.training_data, closed_auto)

    def runner(self, checkpoint: Callable[[Plan, Stage], Path], plan: Plan | None = None) -> Runner:
        """Of this experiment's plan, or of a variant of it."""
        runner = Runner(plan or self.plan, self.predictor, checkpoint)
        if self.earlier:
            members, frozen = [members_in(self.earlier.model)[0]], self.plan.frozen
            runner.trained[EARLIER_RUN] = Trained(members, frozen)
        return runner

    def config(self, plan: Plan) -> Config:
        """The content of `config.json`, but for what is `derived`."""
        config = {"format_version": FORMAT_VERSION, **self.request.config(), **plan.config()}
        config |= {"data": self.task.summary(), **versions()}
        if self.earlier and plan.baseline:
            config["baseline_digest"] = weights_digest(self.earlier.model)[:16]
        return plain(config)

    def derived(self) -> Config:
        """What a run records besides, for `predict` and for the command's repetition."""
        record = {"backbone_digest": self.backbone_digest, **records(self.task)}
        if self.has_own_backbone:
            record["architecture_digest"] = architecture_digest(self.backbone)[:16]
        return plain(record)

    @property
    def has_own_backbone(self) -> bool:
        path = Path(self.draft.backbone)
        return self.given_backbone is not None or (path.is_absolute() and path.exists())


def versions() -> Config:
    backend = keras.backend.backend()
    found = {name: metadata.version(name) for name in ("keras-vda", "keras", "keras-hub")}
    found |= {backend: __import__(backend).__version__, "python": platform.python_version()}
    return {"backend": backend, "versions": found}


def records(task: Task) -> Config:
    """What a finished run must know of its task."""
    labelled = [
        {"path": str(path.absolute()), "label": task.answers[label], "digest": digest.hex()}
        for domain in task.answered
        for path, label, digest in zip(
            domain.lasting_paths, domain.indices(task.answers), domain.digests, strict=True
        )
    ]
    return ({"labelled_images": labelled} if labelled else {}) | {
        "pixel_scales": record_scales(task),
        "class_numbers": task.class_numbers,
        "unknown_images": task.unknown_images,
        "machine": machine(),
    }


def plain(content: Any) -> Any:
    """As it would come back from a JSON file."""
    return json.loads(json.dumps(content, default=lambda number: number.item()))


def _earlier_run(settings: Settings) -> StoredRun | None:
    baseline = settings.baseline
    if not baseline or is_method(baseline):
        return None
    if not Path(baseline).expanduser().is_dir():
        raise InputError(f"--baseline {baseline} is neither a run directory nor a method like mcc.")
    return StoredRun(baseline)


def _like_earlier(settings: Settings, run: StoredRun) -> Settings:
    """With the network of the run that this one starts from."""
    network = Settings(**{key: run.config.get(key) for key in NETWORK})
    for key in NETWORK:
        value, stored = getattr(settings, key), getattr(network, key)
        if key in settings.given and not isinstance(value, keras.Model):
            value = lasting_name(value) if key == "backbone" else value
            if value != stored:
                raise InputError(f"The --baseline run has {key} {stored}, not {value}.")
    return settings.of(network, settings, baseline=run.path.resolve())


def lasting_name(backbone: Any) -> str:
    if isinstance(backbone, keras.Model):
        return f"(a Keras model with the weights {weights_digest(backbone)[:16]})"
    path = Path(str(backbone)).expanduser()
    is_local = not named_parts(str(backbone)) and path.exists()
    return str(path.resolve() if is_local else backbone)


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
    backbone = "frozen" if plan.frozen else "trained"
    added = f" and a trained {LOW_RESOLUTION}" * plan.adds_network
    precision = "" if plan.precision == "float32" else f" in {plan.precision}"
    return (
        f"{plan.method}, {plan.recipe} recipe: {backbone} {plan.backbone} at "
        f"{plan.image_size} px{added}, on {device_name()} with {keras.backend.backend()}{precision}"
    )


def _introduce(task: Task, earlier: StoredRun | None, progress: Progress) -> None:
    data = task.training_data
    labelled = f", {len(data.labelled)} of them labelled" if data.labelled else ""
    progress.note(
        f"{len(data.source)} source images in {data.num_classes - len(task.new_classes)} classes, "
        f"{len(data.target)} target images{labelled}"
    )
    for warning in task.warnings():
        progress.warn(warning)
    if new := task.new_classes:
        progress.note(f"The labels add the classes {abridged(new)}")
    if earlier and earlier.class_names == task.answers != task.class_names:
        raise InputError(f"The --baseline run answers {UNKNOWN}. Train it with --closed-set.")
    if earlier and earlier.class_names != task.class_names:
        odd = sorted(set(earlier.class_names) ^ set(task.class_names))
        raise InputError(f"The --baseline run has other classes: {abridged(odd) or 'their order'}.")
