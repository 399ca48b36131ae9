"""Reads `--config` and `--set`, and lays the flags over them."""

import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import yaml

from keras_vda_launcher.errors import InputError
from keras_vda_launcher.settings import EVERY_STAGE, DataSettings, Settings, StageSettings, migrated
from keras_vda_launcher.spaces import Space

Values = dict[str, Any]  # as a file or the flags hold them, before `Settings` has checked them
S = TypeVar("S", bound=Settings)

MAX_CONFIG_BYTES = 2**20
# What stays of a stored run when a flag changes its recipe; and besides, when only its method.
KEPT = (*DataSettings.about(), "method", "recipe", "closed_set", "seed", "source_val", "backend")
KEPT_IN_RECIPE = ("backbone", "image_size", "precision", *EVERY_STAGE)
PATHS = Settings.names(lambda about: about.is_path)
VERBATIM = (*DataSettings.about(), *PATHS, "out", "cache_dir")
WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}


def read_settings(
    kind: type[S], config: Path | None = None, assignments: tuple[str, ...] = (), **flags: Any
) -> S:
    """`flags` and `NAME=VALUE` or `STAGE.NAME=VALUE` assignments override the file `config`."""
    return kind(**_merged(_read_config(config) if config else {}, flags, assignments))


def _read_config(file: Path) -> Values:
    """A run's `config.json`, or hand-written JSON, TOML or YAML."""
    file = file / "config.json" if file.is_dir() else file
    settings = _normalized(_read(file, '{"method": "mcc"}'), file)
    if "parent_digest" in settings:
        raise InputError(f"{file} is from `keras-vda {settings['method']}`. Repeat that command.")
    for key in PATHS:
        if value := settings.get(key):
            paths = [
                _beside(file, path) for path in (value if isinstance(value, list) else [value])
            ]
            settings[key] = paths if isinstance(value, list) else paths[0]
    return settings


def read_space(file: Path) -> Space:
    """A search space, in the same formats."""
    return Space.read(_typed(_read(file, '{"temperature": [2, 3]}')))


def read_variant(text: str) -> Settings:
    """`mcc:temperature=1,weight=2` as the settings of one row of a table."""
    method, _, assignments = text.partition(":")
    return read_settings(Settings, None, tuple(filter(None, assignments.split(","))), method=method)


def _read(file: Path, example: str) -> Values:
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{file} is too large to be a config file.")
        content = _parse(file.read_text("utf-8-sig"), file.suffix.lower())
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {file}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold settings by name, such as {example}.")
    return content


def given_flags(flags: Values) -> Values:
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    return {key: list(v) if isinstance(v, tuple) else v for key, v in given.items()}


def _merged(config: Values, flags: Values, assignments: tuple[str, ...]) -> Values:
    flags = given_flags(flags)
    by_stage: dict[str, Values] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE; got {assignment!r}.")
        stage, _, key = name.rpartition(".")
        (by_stage.setdefault(stage, {}) if stage else flags)[_key(key)] = _value(_key(key), text)

    config = _still_valid(migrated(config), flags)
    stages = {
        name: {
            key: value for key, value in own.items() if not _overridden(key, name, config, flags)
        }
        for name, own in (config.get("stages") or {}).items()
    }
    for name, own in by_stage.items():
        stages[name] = stages.get(name, {}) | own
    return config | flags | {"stages": stages}


def _still_valid(config: Values, flags: Values) -> Values:
    changed = {key for key in flags if key in config and flags[key] != config[key]}
    if "format_version" in config and changed & {"method", "recipe", "preset"}:
        kept = [*KEPT, *([] if "recipe" in changed else KEPT_IN_RECIPE)]
        kept += [] if "method" in changed else ["preset", "baseline"]
        config = {key: config[key] for key in kept if key in config}
    dropped: tuple[str, ...] = ("stages",) if "baseline" in changed else ()
    if "task" in flags:
        dropped += ("source", "target")
    elif "source" in flags or "target" in flags:
        dropped += ("task", "dataset", "partial", "open_split")
    if config.get("task") and {"source", "target", "open_split"} & flags.keys():
        dropped += ("closed_set",)  # it came with the task
    if {"task", "target"} & flags.keys():
        dropped += ("target_val", "target_labels", "target_shares")
    return {key: value for key, value in config.items() if key not in dropped}


def _overridden(key: str, stage: str, config: Values, flags: Values) -> bool:
    """A flag reaches the same stages as it would without `--config`."""
    reached = key in EVERY_STAGE or (stage == "source-only" and not config.get("baseline"))
    by_head = stage == f"{config.get('method')}-head" and key not in StageSettings.about()
    return key in flags and (reached or by_head)


def _parse(text: str, suffix: str) -> Any:
    if suffix == ".toml":
        return tomllib.loads(text)
    if suffix == ".json":
        return json.loads(text, object_pairs_hook=_without_repeats)
    return yaml.load(text, _TextLoader)


class _TextLoader(yaml.BaseLoader):
    """Reads every value as text; `_value` gives each its type."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        return _without_repeats(self.construct_pairs(node, deep))


def _without_repeats(pairs: list[tuple[str, Any]]) -> Values:
    keys = [_key(str(key)) for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"{max(keys, key=keys.count)!r} is given twice.")
    return dict(pairs)


def _normalized(content: Values, file: Path) -> Values:
    settings = {_key(key): _value(_key(key), value) for key, value in content.items()}
    stages = settings.get("stages") or {}
    if not isinstance(stages, dict) or not all(isinstance(own, dict) for own in stages.values()):
        raise InputError(f"In {file}, `stages` must map each stage's name to its settings.")
    if stages:
        settings["stages"] = {name.lower(): _normalized(own, file) for name, own in stages.items()}
    if "space" in settings:
        settings["space"] = _typed(settings["space"])
    return settings


def _typed(part: Any) -> Any:
    if isinstance(part, dict):
        return {_key(key): _typed(value) for key, value in part.items()}
    return [_typed(each) for each in part] if isinstance(part, list) else _value("", part)


def _key(key: str) -> str:
    return "_".join(key.lower().replace("-", " ").split())


def _value(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() in ("", "null", "~"):
        return None
    if key in VERBATIM:
        return text
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            pass
    return WORDS.get(text.lower(), text.lower())


def _beside(file: Path, path: object) -> str:
    """A relative path counts from the config file if there is something there."""
    near = file.parent / str(path)
    return str(near if near.exists() else path)
