"""The stages of a run, with everything but the data that decides their results."""

import hashlib
import json
import math
from typing import Any, NamedTuple

import keras
from pydantic import field_validator

from keras_vda.common import Config
from keras_vda.data.images.views import FIXED_VIEWS, VIEWS
from keras_vda.errors import InputError, check_choice, check_number
from keras_vda.methods import InversePowerDecay, Method, PaperSGD, create_method
from keras_vda.methods.registry import method_arguments
from keras_vda.networks import build_head
from keras_vda.selection.evidence import AUTO_AGREEMENT, DEFAULT_SCORE, SCORES, score_name
from keras_vda_launcher.fields import Arguments
from keras_vda_launcher.settings import MethodSettings, ModelSettings, StageSettings

AUTO = "auto"
REFERENCE = "source-only"  # the stage that every result is compared with
EARLIER_RUN = "baseline"  # what a stage starts from if `--baseline` names a run
# From the stage's rate and length.
SCHEDULES = {
    "constant": lambda rate, _: InversePowerDecay(rate, 0.0),
    "inverse": lambda rate, _: InversePowerDecay(rate, 1e-3),
    "slow-inverse": lambda rate, _: InversePowerDecay(rate, 3e-4),
    "progress": lambda rate, n: InversePowerDecay(rate, 10 / n),
    "cosine": lambda rate, n: keras.optimizers.schedules.CosineDecay(
        0.0, n - n // 10, warmup_target=rate, warmup_steps=n // 10
    ),
}


class StageSpec(NamedTuple):
    """A stage before a recipe has given it settings. Its fields are a `Stage`'s."""

    name: str
    method: str
    starts_from: str | None = None
    needs_predictions: bool = False
    alternates: bool = False


class Stage(StageSettings, frozen=True):
    """One `fit`. Without `backbone_rate` and `augmentation`, it runs on cached features.

    Attributes:
        starts_from: The stage whose network it goes on with.
        needs_predictions: It also learns the labels that `auto` gives the target.
        alternates: Its batches are in turn of the source and of the labelled target images.
        epochs: Passes over the shorter domain, which `Plan.sized` turns into `steps`.
    """

    name: str
    method: str
    starts_from: str | None = None
    needs_predictions: bool = False
    alternates: bool = False
    epochs: int | None = None

    @field_validator("select")
    @classmethod
    def _known_score(cls, name: str | None) -> str | None:
        return name and score_name(name)

    def model_post_init(self, context: Any) -> None:
        check_choice("schedule", self.schedule, SCHEDULES)
        if self.augmentation is not None:
            check_choice("augmentation", self.augmentation, VIEWS)
        if self.optimizer == "adam" and not self.frozen and self.backbone_rate != 1:
            raise InputError("adam has one rate for all layers, so it needs --backbone-rate 1.")
        self.build_method(build_head(2, 2, 2))  # lets the method check its arguments now

    @property
    def frozen(self) -> bool:
        return self.backbone_rate == 0 and self.augmentation is None

    def build_method(self, network: keras.Model) -> Method:
        return create_method(self.method, network, **with_steps(self.options, self.steps))

    def build_optimizer(self) -> keras.Optimizer:
        rate = SCHEDULES[self.schedule](self.learning_rate, self.steps)
        if self.optimizer == "adam":
            decay = self.weight_decay or None
            return keras.optimizers.Adam(rate, weight_decay=decay, global_clipnorm=self.clip_norm)
        return PaperSGD(
            rate,
            nesterov=self.nesterov,
            coupled_decay=self.weight_decay,
            backbone_rate=self.backbone_rate,
            clip_norm=self.clip_norm,
        )

    def config(self) -> Config:
        return {**self.stored(StageSettings), **self.options}

    def varied(self, changes: StageSettings) -> "Stage":
        """A new `x_share` takes the place of the old `x_steps`."""
        return self.without(*given_as_shares(changes.options)) | changes


class Plan(MethodSettings, ModelSettings, frozen=True):
    """Make one with `keras_vda.runs.planning.make_plan`.

    The last stage gives the classifier, unless `auto` solves for one on frozen features.
    """

    stages: list[Stage]

    def model_post_init(self, context: Any) -> None:
        check_choice("view", self.view, FIXED_VIEWS)
        build_head(2, 2, self.bottleneck, self.head_style)
        for stage in self.stages:
            self.check_can_score(stage.select)

    def check_can_score(self, name: str | None) -> None:
        if needs_held_out(name) and not self.source_val:
            raise InputError(f"{name} needs held-out source images. Give --source-val above 0.")

    def sized(self, shorter_domain: int) -> "Plan":
        """With each stage's length in steps."""

        def in_steps(stage: Stage) -> Stage:
            if not stage.epochs:
                return stage
            steps = stage.epochs * max(1, shorter_domain // stage.batch_size)
            return stage.changed(steps=steps, epochs=None)

        return self.changed(stages=list(map(in_steps, self.stages)))

    @property
    def frozen(self) -> bool:
        """Whether the pretrained backbone stays as it is."""
        return all(stage.frozen or stage.alternates for stage in self.stages)

    @property
    def usual_score(self) -> str:
        """What chooses among its variants, unless the user names another."""
        return AUTO_AGREEMENT if self.frozen else DEFAULT_SCORE

    @property
    def adds_network(self) -> bool:
        """Whether `auto` trains a small network beside the frozen backbone."""
        return any(stage.alternates for stage in self.stages)

    def stage(self, name: str) -> Stage:
        return next(stage for stage in self.stages if stage.name == name)

    def lineage(self, stage: Stage) -> list[Stage]:
        """The stages that lead to this one, and itself."""
        parents = [each for each in self.stages if each.name == stage.starts_from]
        return [*self.lineage(parents[0]), stage] if parents else [stage]

    def checkpoint_name(self, stage: Stage) -> str:
        """Equal for stages that give the same weights on one task, whatever plan they are in.

        Stored searches find their checkpoints by it. So a new setting may join it only where that
        does not have its default, as the precision and the optimiser do.
        """
        identity: list[Any] = [self.seed, self.source_val, self.backbone, self.image_size]
        identity += [self.view, self.head_style, self.bottleneck]
        for each in self.lineage(stage):
            own = {k: v for k, v in each.config().items() if (k, v) != ("optimizer", "sgd")}
            identity.append([each.method, own])
        identity += [self.precision] * (self.precision != "float32")
        identity += [["closed_set", self.closed_set]] * stage.needs_predictions
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=float).encode())
        return f"{stage.name}-{digest.hexdigest()[:16]}.npz"

    def unadapted(self) -> "Plan":
        """The source-only part of this plan, as a plan of its own."""
        stages = self.lineage(self.stage(REFERENCE))
        return self.changed(method=REFERENCE, preset=None, baseline=None, stages=stages)

    def config(self) -> Config:
        """As `Settings` takes it: the method's stage at the top, the others under `stages`."""
        stages = {stage.name: stage.config() for stage in self.stages}
        own = stages.pop(self.stages[-1].name) if stages and not self.adds_network else {}
        return self.stored(MethodSettings) | self.stored(ModelSettings) | own | {"stages": stages}


def needs_held_out(score: str | None) -> bool:
    return score in SCORES and SCORES[score].needs_held_out


def given_as_shares(options: Arguments) -> list[str]:
    """Each `x_steps` for which there is an `x_share`."""
    return [key.replace("_share", "_steps") for key in options if key.endswith("_share")]


def with_steps(options: Arguments, steps: int) -> Arguments:
    """Each `x_share` as the `x_steps` that it means in a stage of this length."""
    arguments = {key: value for key, value in options.items() if not key.endswith("_share")}
    for key in options.keys() - arguments.keys():
        check_number(key, options[key], high=1.0)
        length = math.ceil(options.number(key) * steps)
        arguments.setdefault(key.replace("_share", "_steps"), length)
    return Arguments(arguments)


def option_names(method: str) -> list[str]:
    """The method's own settings."""
    arguments = [name for name in method_arguments(method) if name != "preset"]
    return arguments + [k.replace("_steps", "_share") for k in arguments if k.endswith("_steps")]


def setting_names(method: str) -> list[str]:
    """All the settings of a stage of this method."""
    return [*StageSettings.about(), *option_names(method)]
