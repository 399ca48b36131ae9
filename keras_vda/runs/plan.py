"""Resolves a user's settings and a recipe into the stages of a run."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, fields, replace

import keras

from keras_vda.common import Config
from keras_vda.data.views import FIXED_VIEWS, VIEWS
from keras_vda.errors import (
    InputError,
    check_choice,
    check_count,
    check_number,
    check_positive,
    check_switch,
)
from keras_vda.hardware import PRECISIONS, fastest_precision
from keras_vda.methods import InversePowerDecay, Method, PaperSGD, create_method
from keras_vda.methods.registry import is_method, method_arguments, split_name
from keras_vda.networks import build_head
from keras_vda.runs.recipes import FAST, PRESETS, RECIPES, Recipe
from keras_vda.selection.evidence import SCORES, score_name

REFERENCE = "source-only"
AUTO = "auto"
# Two heads of each strength, from other seeds: their mean is steadier than either.
PLAIN_MCC, STRONG_MCC = ("mcc", "mcc-2"), ("mcc-strong", "mcc-strong-2")
STRONG_MCC_FACTOR = 3.0  # times the recipe's weight
# Each stage's method. The last learns the source and the labels that the others give the target.
AUTO_STAGES = {
    REFERENCE: REFERENCE,
    **dict.fromkeys(PLAIN_MCC + STRONG_MCC, "mcc"),
    AUTO: REFERENCE,
}
DISTILLING_FACTOR = 3  # times the fast recipe's steps: soft labels take longer to learn
SEED_SPACING = 100_003
# The decay γ in rate × (1 + γ × step)^−0.75, from the stage's length.
SCHEDULES = {
    "constant": lambda _: 0.0,
    "inverse": lambda _: 1e-3,
    "slow-inverse": lambda _: 3e-4,
    "progress": lambda n: 10 / n,
}
NETWORK_SETTINGS = ("backbone", "image_size", "view", "head_style", "bottleneck")
SHARED_SETTINGS = ("seed", "source_val", *NETWORK_SETTINGS)  # they bear on every stage
RUN_SETTINGS = ("method", "recipe", "preset", "baseline", "stages", "precision", *SHARED_SETTINGS)
DEFAULT_SOURCE_VAL = 0.1  # where a score needs held-out images
EVERY_STAGE = ("steps", "batch_size")


@dataclass(frozen=True)
class Stage:
    """One `fit`. Without `backbone_rate` and `augmentation`, it runs on cached features."""

    name: str
    method: str
    starts_from: str | None  # an earlier stage's name
    steps: int
    batch_size: int
    learning_rate: float
    schedule: str
    nesterov: bool
    weight_decay: float
    backbone_rate: float
    clip_norm: float | None
    augmentation: str | None
    select: str | None  # the score that picks a checkpoint; without one, the last step counts
    options: Config  # the method's own arguments

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        check_count("batch_size", self.batch_size, low=2)
        check_positive("learning_rate", self.learning_rate)
        check_choice("schedule", self.schedule, SCHEDULES)
        check_switch("nesterov", self.nesterov)
        check_number("weight_decay", self.weight_decay)
        check_number("backbone_rate", self.backbone_rate)
        if self.clip_norm is not None:
            check_positive("clip_norm", self.clip_norm)
        if self.augmentation is not None:
            check_choice("augmentation", self.augmentation, VIEWS)
        if self.select is not None:
            object.__setattr__(self, "select", score_name(self.select))
        self.build_method(build_head(2, 2, 2))  # lets the method check its arguments now

    @property
    def frozen(self) -> bool:
        return self.backbone_rate == 0 and self.augmentation is None

    def build_method(self, network: keras.Model) -> Method:
        return create_method(self.method, network, **with_steps(self.options, self.steps))

    def build_optimizer(self) -> keras.Optimizer:
        return PaperSGD(
            InversePowerDecay(self.learning_rate, SCHEDULES[self.schedule](self.steps)),
            nesterov=self.nesterov,
            coupled_decay=self.weight_decay,
            backbone_rate=self.backbone_rate,
            clip_norm=self.clip_norm,
        )

    def settings(self) -> Config:
        return {key: getattr(self, key) for key in STAGE_SETTINGS} | self.options

    def changed(self, settings: Config) -> "Stage":
        own = {key: value for key, value in settings.items() if key in STAGE_SETTINGS}
        options = {key: value for key, value in settings.items() if key not in own}
        outdated = [key.replace("_share", "_steps") for key in options if key.endswith("_share")]
        kept = {key: value for key, value in self.options.items() if key not in outdated}
        return replace(self, **own, options=kept | options)


STAGE_SETTINGS = tuple(field.name for field in fields(Stage))[3:-1]


@dataclass(frozen=True)
class Plan:
    """Everything but the data that decides a run's result. The last stage gives the classifier."""

    method: str
    recipe: str
    preset: str | None
    baseline: str | None  # a method, or an earlier run's directory
    seed: int
    source_val: float  # the share of the source that is held out for scores
    backbone: str
    image_size: int
    view: str
    head_style: str
    bottleneck: int
    stages: list[Stage]
    precision: str = "float32"  # of the backbone's arithmetic; weights and losses stay float32

    def __post_init__(self) -> None:
        check_count("seed", self.seed, low=0)
        check_number("seed", self.seed, high=2**31 - 1)
        check_count("image_size", self.image_size)
        check_choice("view", self.view, FIXED_VIEWS)
        check_choice("precision", self.precision, PRECISIONS)
        build_head(2, 2, self.bottleneck, self.head_style)
        check_number("source_val", self.source_val, high=0.9)
        for stage in self.stages:
            self.check_can_score(stage.select)

    def check_can_score(self, name: str | None) -> None:
        if needs_held_out(name) and not self.source_val:
            raise InputError(f"{name} needs held-out source images. Give --source-val above 0.")

    def lineage(self, stage: Stage) -> list[Stage]:
        """The stages that lead to this one, and itself."""
        parents = [each for each in self.stages if each.name == stage.starts_from]
        return [*self.lineage(parents[0]), stage] if parents else [stage]

    def seed_of(self, stage: Stage) -> int:
        heads, name = PLAIN_MCC + STRONG_MCC, stage.name.removesuffix("-head")
        return self.seed + (SEED_SPACING * heads.index(name) if name in heads else 0)

    def checkpoint_name(self, stage: Stage) -> str:
        """Equal for stages that give the same weights on one task, whatever plan they are in."""
        identity = [getattr(self, key) for key in SHARED_SETTINGS]
        inputs = self.lineage(stage)
        if stage.name.startswith((*STRONG_MCC, AUTO)):  # their data comes from the earlier stages
            inputs = self.stages[: self.stages.index(stage) + 1]
        identity += [[each.method, each.settings()] for each in inputs]
        identity += self._mixed_precision().values()
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=float).encode())
        return f"{stage.name}-{digest.hexdigest()[:16]}.npz"

    def unadapted(self) -> "Plan":
        """The source-only part of this plan, as a plan of its own."""
        stages = self.lineage(self.reference)
        return replace(self, method=REFERENCE, preset=None, baseline=None, stages=stages)

    @property
    def reference(self) -> Stage:
        """The unadapted model that the result is compared with."""
        return next(stage for stage in self.stages if stage.name == REFERENCE)

    def settings(self) -> Config:
        """As `make_plan` takes them: the last stage's at the top, the others' under `stages`."""
        *earlier, last = self.stages
        stages = {"stages": {stage.name: stage.settings() for stage in earlier}}
        own = {k: v for k, v in asdict(self).items() if k not in ("stages", "precision")}
        return own | self._mixed_precision() | last.settings() | stages

    def _mixed_precision(self) -> Config:
        """A stored run that names no precision is float32."""
        return {} if self.precision == "float32" else {"precision": self.precision}


def make_plan(given: Config, shorter_domain: int, benchmark: tuple[str, ...] = ()) -> Plan:
    """Fill in what `given` leaves open from its `recipe`, as adjusted for the `benchmark`.

    `steps` and `batch_size` reach every stage. Other optimiser settings reach the last stage, and
    the source-only stage that matches it unless FixBi lies between. `stages` addresses any by name.
    """
    method, recipe = given["method"], given["recipe"]
    final = AUTO_STAGES[AUTO] if method == AUTO else method
    split_name(final)
    check_choice("recipe", recipe, RECIPES)
    preset = _preset(method, given.get("preset"))
    defaults = RECIPES[recipe].settings(final, preset, benchmark)
    baseline = given.get("baseline") or defaults.get("baseline")
    if baseline and "baseline" not in defaults:
        raise InputError(f"--baseline is for fixbi; {method} does not start from another model.")
    if baseline and is_method(baseline) and split_name(baseline)[0] == split_name(method)[0]:
        raise InputError(f"{method} cannot be its own --baseline, but an earlier run of it can.")

    outline = _outline(method, recipe, baseline)
    by_stage = given.get("stages") or {}
    for name in by_stage:
        check_choice("stage", name, [name for name, *_ in outline])
    top = {key: value for key, value in given.items() if key not in RUN_SETTINGS}
    for key in top:
        check_choice(f"{method} setting", key, [*RUN_SETTINGS, *setting_names(final)])

    stages = []
    for name, stage_method, stage_recipe, start in outline:
        stage_preset = preset if stage_method == method else _preset(stage_method, None)
        reach = setting_names(stage_method) if stage_method == final else STAGE_SETTINGS
        if stage_recipe is not RECIPES[recipe] or (baseline and stage_method != method):
            reach = (*EVERY_STAGE, *(set(reach) - set(STAGE_SETTINGS)))
        for key in by_stage.get(name, {}):
            check_choice(f"{name} setting", key, setting_names(stage_method))
        settings = stage_recipe.settings(stage_method, stage_preset, benchmark)
        settings["preset"] = stage_preset
        if name.startswith(STRONG_MCC):
            settings["weight"] = STRONG_MCC_FACTOR * settings.get("weight", 1.0)
        if name.startswith(AUTO) and stage_recipe is FAST:
            settings["steps"] *= DISTILLING_FACTOR
        settings |= {key: top[key] for key in reach if key in top} | by_stage.get(name, {})
        stages.append(_stage(name, stage_method, start, settings, shorter_domain))
    if recipe == "fast" and not all(stage.frozen for stage in stages):
        raise InputError("The fast recipe keeps the backbone frozen. Use --recipe finetune.")
    network: Config = {key: given.get(key, defaults[key]) for key in NETWORK_SETTINGS}
    source_val = given.get("source_val")
    if source_val is None:
        source_val = DEFAULT_SOURCE_VAL * any(needs_held_out(stage.select) for stage in stages)
    seed = given.get("seed", 0)
    # Frozen features are computed once, so they keep their full precision unless told otherwise.
    network["precision"] = given.get("precision") or (
        "float32" if stages[-1].frozen else fastest_precision()
    )
    return Plan(method, recipe, preset, baseline, seed, source_val, **network, stages=stages)


def needs_held_out(score: str | None) -> bool:
    return score in SCORES and SCORES[score].needs_held_out


def _outline(
    method: str, recipe: str, baseline: str | None
) -> list[tuple[str, str, Recipe, str | None]]:
    """Each stage's name, method, recipe and starting stage."""
    first = baseline or method
    outline: list[tuple[str, str, Recipe, str | None]] = []
    fresh = {REFERENCE: REFERENCE} | ({first: first} if is_method(first) else {})
    for name, each in (AUTO_STAGES if method == AUTO else fresh).items():
        if recipe == "finetune":
            outline.append((f"{name}-head", each, FAST, None))
        start = f"{name}-head" if recipe == "finetune" else None
        outline.append((name, each, RECIPES[recipe], start))
    if baseline:
        outline.append((method, method, RECIPES[recipe], first if is_method(first) else "baseline"))
    return outline


def _stage(
    name: str, method: str, start: str | None, settings: Config, shorter_domain: int
) -> Stage:
    if settings["steps"] is None and "epochs" in settings:
        check_count("batch_size", settings["batch_size"], low=2)
        settings["steps"] = settings["epochs"] * max(1, shorter_domain // settings["batch_size"])
    defaults = method_arguments(method)
    own = [key for key in setting_names(method) if key not in STAGE_SETTINGS]
    # Defaults are written out, so that a stored run repeats even if they change.
    by_share = [key.replace("_share", "_steps") for key in settings if key.endswith("_share")]
    options = {key: value for key, value in defaults.items() if key not in by_share}
    options |= {key: settings[key] for key in own if key in settings}
    if "preset" in defaults:
        options["preset"] = settings["preset"]
    return Stage(name, method, start, **{k: settings[k] for k in STAGE_SETTINGS}, options=options)


def with_steps(options: Config, steps: int) -> Config:
    """Each `x_share` as the `x_steps` that it means in a stage of this length."""
    arguments = {key: value for key, value in options.items() if not key.endswith("_share")}
    for key in options.keys() - arguments.keys():
        check_number(key, options[key], high=1.0)
        arguments.setdefault(key.replace("_share", "_steps"), math.ceil(options[key] * steps))
    return arguments


def setting_names(method: str, stage: bool = True) -> tuple[str, ...]:
    arguments = [name for name in method_arguments(method) if name != "preset"]
    shares = [name.replace("_steps", "_share") for name in arguments if name.endswith("_steps")]
    return (*STAGE_SETTINGS * stage, *arguments, *shares)


def _preset(method: str, chosen: str | None) -> str | None:
    method = method if method == AUTO else split_name(method)[0]
    if method not in PRESETS:
        if chosen:
            raise InputError(f"--preset is for {' and '.join(PRESETS)}; {method} has none.")
        return None
    check_choice(f"{method} preset", chosen or PRESETS[method][0], PRESETS[method])
    return chosen or PRESETS[method][0]
