"""Reads `--config` and `--set`, and lays the flags over them."""

import json
import tomllib
from pathlib import Path
from typing import Any

import yaml

from keras_vda_launcher.start import Mistake

Settings = dict[str, Any]

MAX_CONFIG_BYTES = 2**20
DOMAIN_KEYS = ("source", "target", "target_val")
PATH_KEYS = ("root", "data_dir", "backbone", "baseline")
NAME_KEYS = (
    *("method", "recipe", "preset", "dataset", "backend"),
    *("view", "head_style", "schedule", "precision"),
)
TEXT_KEYS = (
    *DOMAIN_KEYS,
    *PATH_KEYS,
    "task",
    "out",
    "cache_dir",
    "class_names",
    "data",
    "versions",
)
WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}
# What still holds when a flag gives a stored run another method, recipe or preset.
DATA_KEYS = (*DOMAIN_KEYS, "dataset", "task", "partial", "data_dir", "root", "strict")
PORTABLE_KEYS: tuple[str, ...] = (
    *DATA_KEYS,
    "class_names",
    "seed",
    "source_val",
    "backend",
    "method",
    "recipe",
)
SCALE_KEYS = ("backbone", "image_size", "steps", "batch_size", "precision")
OPTIMIZER_KEYS = (
    *("learning_rate", "schedule", "nesterov", "weight_decay"),
    *("backbone_rate", "clip_norm", "augmentation", "select"),
)


def read_config(file: Path) -> Settings:
    """A run's `config.json`, or hand-written JSON, TOML or YAML."""
    file = file / "config.json" if file.is_dir() else file
    settings = _normalized(_read(file, '{"method": "mcc"}'), file)
    for key in (*DOMAIN_KEYS, *PATH_KEYS):
        if value := settings.get(key):
            paths = [
                _beside(file, path) for path in (value if isinstance(value, list) else [value])
            ]
            settings[key] = paths if key in DOMAIN_KEYS else paths[0]
    return settings


def read_space(file: Path) -> Settings:
    """A search space, in the same formats."""
    return _typed(_read(file, '{"temperature": [2, 3]}'))


def read_variant(text: str) -> Settings:
    """`mcc:temperature=1,weight=2` as the settings of one row of a table."""
    method, _, assignments = text.partition(":")
    return merged({}, {"method": method}, tuple(filter(None, assignments.split(","))))


def _read(file: Path, example: str) -> Settings:
    try:
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise Mistake(f"{file} is too large to be a config file.")
        content = _parse(file.read_text("utf-8-sig"), file.suffix.lower())
    except UnicodeDecodeError:
        raise Mistake(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise Mistake(f"Cannot read {file}: {error}") from None
    if not isinstance(content, dict):
        raise Mistake(f"{file} must hold settings by name, such as {example}.")
    return content


def merged(config: Settings, flags: Settings, assignments: tuple[str, ...]) -> Settings:
    """`flags` and `NAME=VALUE` or `STAGE.NAME=VALUE` assignments override `config`."""
    flags = {key: value for key, value in flags.items() if value not in (None, ())}
    flags = {key: list(v) if isinstance(v, tuple) else v for key, v in flags.items()}
    by_stage: dict[str, Settings] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise Mistake(f"--set takes NAME=VALUE; got {assignment!r}.")
        stage, _, key = name.rpartition(".")
        (by_stage.setdefault(stage, {}) if stage else flags)[_key(key)] = _value(_key(key), text)

    config = _still_valid(config, flags)
    stages = {
        name: {
            key: value for key, value in own.items() if not _overridden(key, name, config, flags)
        }
        for name, own in (config.get("stages") or {}).items()
    }
    for name, own in by_stage.items():
        stages[name] = stages.get(name, {}) | own
    return config | flags | {"stages": stages}


def _still_valid(config: Settings, flags: Settings) -> Settings:
    changed = {key for key in flags if key in config and flags[key] != config[key]}
    if "format_version" in config and changed & {"method", "recipe", "preset"}:
        first = (config.get("stages") or {}).get("source-only", {})
        if config.get("method") == "auto" and "steps" in first:  # its last stage is longer
            config = config | {"steps": first["steps"]}
        kept = PORTABLE_KEYS if "recipe" in changed else PORTABLE_KEYS + SCALE_KEYS
        kept += () if "method" in changed else ("preset", "baseline")
        config = {key: config[key] for key in kept if key in config}
        if flags.get("method") == "auto" and config.get("recipe") == "fast":
            config.pop("steps", None)  # one length for all would cut its last stage short
    dropped: tuple[str, ...] = ("stages",) if "baseline" in changed else ()
    if "task" in flags:
        dropped += ("source", "target")
    elif "source" in flags or "target" in flags:
        dropped += ("task", "dataset", "partial")
    if {"task", "target"} & flags.keys():
        dropped += ("target_val",)
    return {key: value for key, value in config.items() if key not in dropped}


def _overridden(key: str, stage: str, config: Settings, flags: Settings) -> bool:
    """A flag reaches the same stages as it would without `--config`."""
    reached = key in ("steps", "batch_size") or (
        stage == "source-only" and not config.get("baseline")
    )
    by_head = stage == f"{config.get('method')}-head" and key not in OPTIMIZER_KEYS
    by_auto = config.get("method") == "auto" and not stage.endswith("-head")
    return key in flags and (reached or by_head or by_auto)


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


def _without_repeats(pairs: list[tuple[str, Any]]) -> Settings:
    keys = [_key(str(key)) for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"{max(keys, key=keys.count)!r} is given twice.")
    return dict(pairs)


def _normalized(content: Settings, file: Path) -> Settings:
    settings = {_key(key): _value(_key(key), value) for key, value in content.items()}
    stages = settings.get("stages") or {}
    if not isinstance(stages, dict) or not all(isinstance(own, dict) for own in stages.values()):
        raise Mistake(f"In {file}, `stages` must map each stage's name to its settings.")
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
    if key in TEXT_KEYS or key.endswith("_digest"):
        return text
    if key in NAME_KEYS:
        return text.lower()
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
