"""Lays the user's settings over a recipe, stage by stage."""

from itertools import pairwise

from keras_vda.errors import InputError, check_choice
from keras_vda.hardware import fastest_precision
from keras_vda.methods.registry import is_method, method_arguments, split_name
from keras_vda.networks.backbones import FULL
from keras_vda.runs.finetuning import SUREST_SHARES
from keras_vda.training.plan import (
    AUTO,
    EARLIER_RUN,
    REFERENCE,
    Plan,
    Stage,
    StageSpec,
    given_as_shares,
    needs_held_out,
    option_names,
    setting_names,
)
from keras_vda.training.recipes import FAST, FINETUNE, PRESETS, RECIPES, SELF_TRAINING, Recipe
from keras_vda_launcher.settings import EVERY_STAGE, Settings, StageSettings

DEFAULT_SOURCE_VAL = 0.1  # where a score needs held-out images
ROUNDS = [
    StageSpec(name, REFERENCE, before, needs_predictions=True, alternates=True)
    for before, name in pairwise([None, *SUREST_SHARES])
    if name
]


def make_plan(given: Settings, benchmark: tuple[str, ...] = ()) -> Plan:
    """Fill in what `given` leaves open from its recipe, as adjusted for the `benchmark`."""
    method, preset = given.method, _preset(given.method, given.preset)
    defaults = _main_recipe(given).settings(last_method(method), preset, benchmark)
    if given.baseline and not defaults.baseline:
        raise InputError(f"--baseline is for fixbi; {method} does not start from another model.")
    given = given.changed(preset=preset, baseline=given.baseline or defaults.baseline)
    if method == AUTO and given.task and not given.open_split:
        given = given.changed(closed_set=True)
    layout = _layout(given)
    _check_names(given, [spec for spec, _ in layout])
    stages = [_stage(spec, recipe, given, benchmark) for spec, recipe in layout]
    if given.recipe == "fast" and not all(stage.frozen for stage in stages):
        raise InputError("The fast recipe keeps the backbone frozen. Use --recipe finetune.")
    is_frozen = all(stage.frozen or stage.alternates for stage in stages)
    implied = Settings(
        backbone=FULL if method == AUTO and is_frozen else defaults.backbone,
        source_val=DEFAULT_SOURCE_VAL * any(needs_held_out(stage.select) for stage in stages),
        # Frozen features are computed once, so they can afford their full precision.
        precision="float32" if is_frozen else fastest_precision(),
    )
    return Plan.of(defaults, implied, given, stages=stages)


def last_method(method: str) -> str:
    """That of the stage which gives the classifier."""
    return REFERENCE if method == AUTO else method


def _main_recipe(given: Settings) -> Recipe:
    """The last stage's. `auto` keeps the backbone frozen unless it is told how to train it."""
    stays_frozen = given.method == AUTO and not _trains_backbone(given)
    return FAST if given.recipe == "finetune" and stays_frozen else RECIPES[given.recipe]


def _trains_backbone(given: Settings) -> bool:
    return bool(given.backbone_rate or given.augmentation)


def _layout(given: Settings) -> list[tuple[StageSpec, Recipe]]:
    """Each stage, in the order of training, with the recipe that it follows."""
    method, baseline, recipe = given.method, given.baseline, _main_recipe(given)
    first = baseline or method
    if baseline and is_method(baseline) and split_name(baseline)[0] == split_name(method)[0]:
        raise InputError(f"{method} cannot be its own --baseline, but an earlier run of it can.")
    names = dict.fromkeys([REFERENCE, first] if is_method(first) else [REFERENCE])
    specs, layout = [StageSpec(name, name) for name in names], []
    if method == AUTO:
        if recipe is FAST and not _trains_backbone(given):
            return [(spec, SELF_TRAINING) for spec in ROUNDS] * (given.recipe == "finetune")
        specs.append(StageSpec(AUTO, REFERENCE, needs_predictions=True))
    for spec in specs:
        if recipe is FINETUNE:
            head = spec._replace(name=f"{spec.name}-head")
            layout += [(head, FAST), (spec._replace(starts_from=head.name), recipe)]
        else:
            layout.append((spec, recipe))
    if baseline:
        start = baseline if is_method(baseline) else EARLIER_RUN
        layout.append((StageSpec(method, method, start), recipe))
    return layout


def _check_names(given: Settings, specs: list[StageSpec]) -> None:
    methods = {spec.name: spec.method for spec in specs}
    known = [*Settings.about(), *option_names(last_method(given.method))]
    for key in given.options:
        if given.method == AUTO and key not in known and key in option_names("mcc"):
            raise InputError(f"auto has no setting {key}. Add --method mcc.")
        check_choice(f"{given.method} setting", key, known)
    for name, own in given.stages.items():
        if not methods:
            raise InputError(
                f"With this recipe auto trains no stage. Leave out the settings of {name}."
            )
        check_choice("stage", name, methods)
        for key in own.options:
            check_choice(f"{name} setting", key, setting_names(methods[name]))


def _stage(spec: StageSpec, recipe: Recipe, given: Settings, benchmark: tuple[str, ...]) -> Stage:
    preset = given.preset if spec.method == given.method else _preset(spec.method, None)
    usual = recipe.settings(spec.method, preset, benchmark)
    own = given.stages.get(spec.name, StageSettings())
    chosen = StageSettings.of(given.only(*_reaching(spec, recipe, given)), own)
    settings = StageSettings.of(usual, chosen).only(*setting_names(spec.method))

    # The method's defaults are written out, so that a stored run repeats even if they change.
    arguments = StageSettings.of(**method_arguments(spec.method))
    if "preset" in arguments.given:
        arguments = arguments.changed(preset=preset)
    return Stage.of(
        arguments.without(*given_as_shares(settings.options)),
        settings,
        name=spec.name,
        method=spec.method,
        starts_from=spec.starts_from,
        needs_predictions=spec.needs_predictions,
        alternates=spec.alternates,
        epochs=None if "steps" in chosen.given else usual.options.get("epochs"),
    )


def _reaching(spec: StageSpec, recipe: Recipe, given: Settings) -> list[str]:
    """Which of the settings that name no stage apply to this one.

    The optimiser's reach the last stage, and those that match it unless FixBi lies between.
    """
    matches = recipe is _main_recipe(given) and not (given.baseline and spec.method != given.method)
    names = list(StageSettings.about() if matches else EVERY_STAGE)
    return names + (option_names(spec.method) if spec.method == last_method(given.method) else [])


def _preset(method: str, chosen: str | None) -> str | None:
    method = method if method == AUTO else split_name(method)[0]
    if method not in PRESETS:
        if chosen:
            raise InputError(f"--preset is for {' and '.join(PRESETS)}; {method} has none.")
        return None
    check_choice(f"{method} preset", chosen or PRESETS[method][0], PRESETS[method])
    return chosen or PRESETS[method][0]
