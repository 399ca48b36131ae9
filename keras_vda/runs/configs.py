"""Reads a stored config, and says how it differs from the one that a command asks for."""

import hashlib
import json
from pathlib import Path

from keras_vda.common import Config
from keras_vda.errors import InputError
from keras_vda_launcher.settings import DERIVED, DataSettings, Settings, migrated

FORMAT_VERSION = 1
# Unfinished work may go on after its images have moved, or their labels have been mended.
MOVABLE = (*DataSettings.names(lambda about: about.is_path), "data.scoring_digest", "parent")
NOT_IDENTITY = ("versions", "machine", "trials", *Settings.names(lambda about: not about.identity))
NEVER_COMPARED = ("format_version", *NOT_IDENTITY, *DERIVED)
DESCRIPTIONS = {
    "data.source_digest": "the source's images or labels",
    "data.target_digest": "the target's images",
    "data.class_names_digest": "the class names",
    "data.descriptions_digest": "the classes' descriptions",
    "data.labels_digest": "the labels of --target-labels",
    "data.scoring_digest": "the images or labels to score",
    "backbone_digest": "the backbone's weights",
    "architecture_digest": "the backbone's layers",
    "baseline_digest": "the model of the --baseline run",
    "parent_digest": "the model that it starts from",
}


def read_json(file: Path) -> Config:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{file} was not written by keras-vda.")
    return content


def read_versioned(file: Path) -> Config:
    config = read_json(file)
    version = config.get("format_version")
    if not isinstance(version, int) or (version <= FORMAT_VERSION and "method" not in config):
        raise InputError(f"{file} was not written by keras-vda.")
    if version > FORMAT_VERSION:
        raise InputError(f"{file.parent} is from a newer keras-vda. Upgrade to open it.")
    return migrated(config)


def differences(stored: Config, wanted: Config, ignored: tuple[str, ...]) -> list[str]:
    before, now = _flattened(stored, ignored), _flattened(wanted, ignored)
    if before.get("method") != now.get("method"):  # then most settings differ as well
        before, now = ({"method": each.get("method")} for each in (before, now))
    return [
        f"{DESCRIPTIONS[key]} changed"
        if key in DESCRIPTIONS
        else f"{key}: {before.get(key)!r} there, {now.get(key)!r} now"
        for key in before | now
        if before.get(key) != now.get(key)
    ]


def tag_of(config: Config) -> str:
    """Equal for configs that do not differ."""
    identity = json.dumps(_flattened(config, NEVER_COMPARED), sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:6]


def listed(changes: list[str], most: int = 12) -> str:
    rest = [f"and {len(changes) - most} more"] if len(changes) > most else []
    return "\n  ".join(changes[:most] + rest)


def _flattened(config: Config, ignored: tuple[str, ...], prefix: str = "") -> Config:
    flat: Config = {}
    for key, value in config.items():
        if (name := prefix + key) not in ignored:
            flat |= (
                _flattened(value, ignored, f"{name}.") if isinstance(value, dict) else {name: value}
            )
    return flat
